"""`init` for a folder that has a folder of images for each class: a split, a .data file and a cfg."""

import math
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from pydarknet.classification.dataset import Labels, classes_of, typical_sizes
from pydarknet.data.images import read_image
from pydarknet.errors import DataError, log
from pydarknet.formats.cfg import edit_cfg
from pydarknet.formats.files import files_in, images_in, some_of
from pydarknet.formats.labels import IMAGE_FOLDERS
from pydarknet.network.architecture import Architecture
from pydarknet.network.parameters import Parameters
from pydarknet.prepare.job import PendingFiles, lines, quoted
from pydarknet.prepare.recipe import Overrides
from pydarknet.prepare.split import hold_out, subset_named
from pydarknet.prepare.transfer import transfer

BACKUP = "backup"
LARGEST_SIDE, SMALLEST_SIDE = 64, 8  # of the input
BATCH, EPOCHS, FEWEST_ITERATIONS = 64, 4, 1000
FIRST_FILTERS, MOST_FILTERS, LAST_MAP = 16, 256, 8  # pooling stops once the map is at most this wide
AUGMENT_AFTER = (
    10  # epochs. A shorter run cannot learn its images by heart, and learns faster from them as is
)

Split = dict[str, list[Path]]  # the images of each label


def has_class_folders(folder: Path) -> bool:
    """Whether it has several folders and no sign of a detector's labels."""
    if not folder.is_dir() or len(inner := _folders_in(_roots(folder)[0])) < 2:
        return False
    if any(path.name in (*IMAGE_FOLDERS, "labels") for path in [folder, *inner]):
        return False
    return not any(files_in(path, (".txt", ".xml", ".json")) for path in inner)


def classifier_job(
    folder: Path,
    name: str,
    valid_share: float = 0.2,
    seed: int = 0,
    overrides: Overrides | None = None,
    template: Architecture | None = None,
) -> PendingFiles:
    """The text of NAME.data, NAME.cfg, NAME.labels and the lists. Without a template, a small net."""
    overrides, (train_root, valid_root) = overrides or Overrides(), _roots(folder)
    train = _images_by_label(train_root)
    if empty := [train_root / label for label, images in train.items() if not images]:
        raise DataError(f"these classes have no images; add some, or remove the folders:{some_of(empty)}")
    valid = _images_by_label(valid_root) if valid_root else {}
    for label in () if valid_root else train:
        train[label], valid[label] = hold_out(train[label], valid_share, seed)
    if unknown := sorted(set(valid) - set(train)):
        raise DataError(f"{valid_root} has classes that {train_root} lacks; add or remove:{some_of(unknown)}")

    labels = Labels(Path(f"{name}.labels"), list(train))
    files, options = {str(labels.path): lines(labels.words)}, [f"classes = {len(train)}"]
    for key, split in ("train", train), ("valid", valid):
        if images := [image for each in split.values() for image in each]:
            classes_of(folder, images, labels)
            files[f"{name}_{key}.txt"] = lines(map(str, images))
            options.append(f"{key} = {quoted(f'{name}_{key}.txt')}")
            log.info("%s: %s images of %d classes", key, f"{len(images):,}", len(train))
    options += [
        f"labels = {quoted(str(labels.path))}",
        f"backup = {BACKUP}",
        f"top = {min(len(train) // 2, 5)}",
    ]
    files[f"{name}.data"] = lines(options)

    images = [image for each in train.values() for image in each]
    if template:
        files[f"{name}.cfg"] = _edited_cfg(template, len(images), len(train), overrides)
    else:
        files[f"{name}.cfg"] = _small_cfg(images, len(train), overrides)
    return files


def start_weights(template: Architecture, weights: Path, cfg_text: str, seed: int) -> bytes:
    """A weights file for the new cfg, with every trained layer of the template that still fits."""
    trained = Parameters(template)
    trained.load(weights, complete=False)
    with TemporaryDirectory(prefix="pydarknet-") as folder:
        cfg, start = Path(folder, "new.cfg"), Path(folder, "start")
        cfg.write_bytes(cfg_text.encode(errors="surrogateescape"))
        transfer(trained, weights, Architecture(cfg, template.dialect), seed).save(start)
        return start.read_bytes()


def _folders_in(folder: Path) -> list[Path]:
    """The backup folder has charts in it, and is no class."""
    inner = (
        path for path in folder.iterdir() if path.is_dir() and not path.name.startswith((".", "__MACOSX"))
    )
    return sorted(path for path in inner if path.resolve() != Path(BACKUP).resolve())


def _roots(folder: Path) -> tuple[Path, Path | None]:
    """Where the class folders are: here, or in train/ and perhaps in valid/, or else test/."""
    inner = {subset_named(path.name): path for path in _folders_in(folder)}
    if "train" not in inner or None in inner:
        return folder, None
    return inner["train"], inner.get("valid") or inner.get("test")


def _images_by_label(root: Path) -> Split:
    return {folder.name: images_in(folder) for folder in _folders_in(root)}


def _iterations(images: int, batch: int, epochs: int) -> int:
    return max(FEWEST_ITERATIONS, math.ceil(epochs * images / batch / 100) * 100)


def _edited_cfg(template: Architecture, images: int, classes: int, overrides: Overrides) -> str:
    """The template's recipe, with its schedule and its crops scaled to this job."""
    template.require("classifier")
    net, last = template.settings, template.heads[0].layer_above(template.layers)
    if last is None:
        raise template.heads[0].section.error("the layer above must be [convolutional] or [connected]")
    batch, width = overrides.batch or min(max(net.batch, 16), BATCH), overrides.width or net.width
    iterations = overrides.max_batches or _iterations(images, batch, 10 * EPOCHS)
    options: dict[str, object] = {
        "batch": batch,
        "subdivisions": math.gcd(batch, net.subdivisions),
        "width": width,
        "height": overrides.height or overrides.width or net.height,
        "max_batches": iterations,
        "burn_in": min(net.burn_in, iterations // 10),
    }
    if net.steps:
        options["steps"] = ",".join(str(step * iterations // max(net.max_batches, 1)) for step in net.steps)
    for key in filter(net.section.__contains__, ("min_crop", "max_crop")):
        options[key] = net.section.integer(key) * width // net.width
    outputs = "output" if last.section.kind == "connected" else "filters"
    return edit_cfg(template.path, {net.section: options, last.section: {outputs: classes}})


def _small_cfg(images: list[Path], classes: int, overrides: Overrides) -> str:
    """Stages of a 3 × 3 convolution and a pooling, like Darknet's reference net, sized for the images."""
    side = int(np.clip(np.median(typical_sizes(images).min(axis=1)), SMALLEST_SIDE, LARGEST_SIDE))
    width, height = overrides.width or overrides.height or side, overrides.height or overrides.width or side
    batch = overrides.batch or BATCH
    iterations = overrides.max_batches or _iterations(len(images), batch, EPOCHS)
    augments, crop = iterations * batch > AUGMENT_AFTER * len(images), max(width, height)
    net = f"""\
[net]
dialect=alexeyab
batch={batch}
subdivisions=1
width={width}
height={height}
channels={1 if _are_grey(images) else 3}

learning_rate={0.1 * min(batch / BATCH, 1):g}
momentum=0.9
decay=0.0005
burn_in={iterations // 20}
max_batches={iterations}
policy=poly
power=1

# Set flip=1 if a mirrored picture keeps its class.
flip=0
min_crop={crop}
max_crop={round(crop * 1.25) if augments else crop}
angle={7 * augments}
saturation={1.3 if augments else 1}
exposure={1.3 if augments else 1}
"""
    sections, filters, size = [net], FIRST_FILTERS, min(width, height)
    while size > LAST_MAP:
        sections += [_convolution(filters), "[maxpool]\nsize=2\nstride=2\n"]
        filters, size = min(2 * filters, MOST_FILTERS), (size + 1) // 2
    sections += [_convolution(filters), _convolution(filters), "[avgpool]\n"]
    sections += [f"[convolutional]\nfilters={classes}\nsize=1\nstride=1\nactivation=linear\n", "[softmax]\n"]
    return "\n".join(sections)


def _convolution(filters: int) -> str:
    return (
        f"[convolutional]\nbatch_normalize=1\nfilters={filters}\nsize=3\nstride=1\npad=1\nactivation=leaky\n"
    )


def _are_grey(images: list[Path]) -> bool:
    """Judged by some hundreds, since one colour picture among them is enough to keep the colours."""
    for path in images[:: len(images) // 256 + 1]:
        with suppress(DataError):
            if np.ptp(read_image(path), axis=2).any():
                return False
    return True
