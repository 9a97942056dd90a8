"""Compare detection on one picture, from its file to its boxes."""

from pathlib import Path

import numpy as np

from pydarknet.data.images import write_image
from pydarknet.detection.inputs import PreparedImage, prepare
from pydarknet.errors import DarknetError
from pydarknet.layers.detection_head import detection_heads
from pydarknet.layers.region import Region
from pydarknet.study.crosscheck.case import Case
from pydarknet.study.crosscheck.child import Darknet
from pydarknet.study.crosscheck.forward import compare_fused, compare_layers, compare_shapes
from pydarknet.study.crosscheck.pictures import compare_decoding, compare_detections, compare_resizing
from pydarknet.study.crosscheck.report import Check
from pydarknet.study.crosscheck.samples import random_image

COMPLAINTS = ("Couldn't find", "Type not recognized", "Config file error")  # C prints these, and goes on


def generated_picture(case: Case) -> Path:
    """A PNG of another size and aspect than the network's input."""
    net, path = case.architecture.settings, case.folder / "generated.png"
    planes = random_image(np.random.default_rng(case.seed), net.channels, net.height + 9, net.width + 21)
    write_image(path, (255 * planes).astype(np.uint8).transpose(1, 2, 0))
    return path


def compare_inference(
    case: Case, darknet: Darknet, image: Path, thresh: float | None = None
) -> tuple[list[Check], np.ndarray]:
    """The checks, and the input that C made of the image."""
    net, letterbox = case.architecture.settings, case.architecture.dialect.letterbox
    ours = prepare(image, net, letterbox)
    case.load_in(darknet)
    complaints = [line for line in darknet.printed() if line.startswith(COMPLAINTS)]
    shapes = darknet.c.shapes()
    if len(shapes) != len(case.layers):
        raise DarknetError(
            f"C reads {len(shapes)} layers in {case.architecture.path}, not {len(case.layers)}"
        )

    checks, images = compare_shapes(case, shapes), ours.input
    if not checks:
        decoding, decoded = compare_decoding(case, darknet, image, ours.image)
        images = darknet.c.fit_image(decoded, letterbox)[None]
        outputs = darknet.c.predict(images)
        checks += compare_layers(case, images, outputs) + compare_fused(case, images, outputs)
        checks += [decoding, compare_resizing(case, decoded, images[0], letterbox)]
        if detection_heads(case.heads):
            theirs = PreparedImage(decoded.transpose(1, 2, 0), images, letterbox)
            checks += compare_detections(case, darknet, ours, theirs, outputs, thresh, decoding)

    if darknet.build.dialect == "pjreddie-cpu":
        trees = [head.index for head in case.heads if isinstance(head, Region) and head.tree]
        for check in checks:
            if check.layer in trees:
                check.note = "C's CPU build gives nan with a tree, so its softmax was rerun as on its GPU"
    if complaints and (first := next((check for check in checks if check.differs), None)):
        first.note = "; ".join(filter(None, [first.note, f"C said of the cfg: {complaints[0]}"]))
    return checks, images
