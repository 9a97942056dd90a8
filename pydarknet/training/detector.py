"""Training a detector: labelled boxes, Darknet's augmentation of them, and mAP."""

from dataclasses import replace

from pydarknet.data.augment import Augmentation
from pydarknet.data.dataset import Dataset, scan
from pydarknet.data.effects import with_effects
from pydarknet.data.placement import Sampler
from pydarknet.data.sampler import box_sampler
from pydarknet.detection.evaluate import Evaluation, evaluate, scan_validation
from pydarknet.detection.names import require_same_classes
from pydarknet.formats.data import DataFile, read_names
from pydarknet.layers.detection_head import detection_heads
from pydarknet.network.architecture import Architecture
from pydarknet.network.network import Network
from pydarknet.training.task import Measure, Task


class DetectorTask(Task):
    metric = "mAP"
    evaluation: Evaluation | None = None  # of the latest validation

    def __init__(self, architecture: Architecture, data: DataFile) -> None:
        super().__init__(architecture, data)
        architecture.require("detector")
        self.train_list = data.require("train")
        if data.names_file and data.names_file.exists():
            self.names = read_names(data.names_file)
        require_same_classes(architecture, data, self.names)

    def training_set(self) -> Dataset:
        dataset = scan(self.train_list, self.architecture.classes)
        dataset.note_max(detection_heads(self.architecture.heads)[-1].max_boxes)
        return dataset

    def sampler(self) -> Sampler:
        net = self.architecture
        how = Augmentation.of(net.settings, net.dialect, detection_heads(net.heads)[-1])
        return with_effects(box_sampler(how), net.settings, how.max_boxes)

    def largest_image(self) -> tuple[float, float] | None:
        net, zoom = self.architecture.settings, detection_heads(self.architecture.heads)[-1].resize
        return net.window and (net.width * max(zoom, 1 / zoom), net.height * max(zoom, 1 / zoom))

    def validation(self, network: Network, iou_thresh: float) -> tuple[Dataset, Measure]:
        dataset, difficult = scan_validation(self.data, self.architecture.classes)

        def measure() -> tuple[float, float]:
            letterbox = network.dialect.letterbox
            result = evaluate(
                network,
                dataset,
                letterbox=letterbox,
                iou_thresh=iou_thresh,
                difficult=difficult,
                with_loss=True,
            )
            self.evaluation = replace(result, findings=())
            return result.mean_average_precision(), result.loss

        return dataset, measure
