"""A folder of labelled images, split for training and validation."""

from pathlib import Path
from random import Random

from pydarknet.data.dataset import Dataset, scan
from pydarknet.detection.names import numbered
from pydarknet.errors import DataError, log
from pydarknet.formats.data import read_names
from pydarknet.formats.files import files_in, images_in, some_of
from pydarknet.formats.labels import label_folders
from pydarknet.prepare.job import NAMES_BESIDE_LABELS, PendingFiles, add_job_files


def split_folder(
    folder: Path, name: str, names_file: Path | None, valid_share: float, seed: int
) -> tuple[PendingFiles, Dataset]:
    """The text of NAME.data and of its files, and all the folder's images with their labels."""
    images = images_in(folder)
    if not images:
        raise DataError(f"there is no image in {folder}, or in the folders below it")
    names = read_names(names_file) if names_file else _find_names(folder, images)
    dataset = scan(folder, len(names) if names else None, paths=images)
    if not names:
        dataset.classes = int(dataset.boxes[:, 0].max(initial=0)) + 1
        names = numbered(dataset.classes)
        log.warning("found no .names file or %s; write the real names in %s.names", NAMES_BESIDE_LABELS, name)
    log.info("%s", dataset.summary(names))

    usable = [str(image) for image in images if image not in dataset.unreadable]
    held_out = min(max(round(valid_share * len(usable)), valid_share > 0), len(usable) - 1)
    Random(seed).shuffle(usable)
    pending: PendingFiles = {}
    add_job_files(pending, name, names, sorted(usable[held_out:]), sorted(usable[:held_out]))
    return pending, dataset


def _find_names(folder: Path, images: list[Path]) -> list[str] | None:
    """From a .names file in the folder, or else from the file that labelling tools leave by the labels."""
    places = {place for parent in {image.parent for image in images} for place in label_folders(str(parent))}
    beside = [Path(place, NAMES_BESIDE_LABELS) for place in sorted({str(folder), *places})]
    files = files_in(folder, (".names",)) or [path for path in beside if path.is_file()]
    if not files:
        return None
    first, *others = map(read_names, files)
    if any(names != first for names in others):
        raise DataError(f"these lists of names differ; choose one with -names:{some_of(files)}")
    log.info("Using the names in %s", files[0])
    return first
