"""A folder of labelled images, split for training and validation."""

from pathlib import Path

from pydarknet.data.dataset import Dataset, inspect, scan
from pydarknet.detection.names import numbered
from pydarknet.errors import DataError, log
from pydarknet.formats.data import read_names
from pydarknet.formats.files import files_in, images_in, some_of
from pydarknet.formats.labels import label_folders
from pydarknet.formats.ultralytics import DataYaml, read_data_yaml
from pydarknet.prepare.job import NAMES_BESIDE_LABELS, PendingFiles, add_job_files
from pydarknet.prepare.split import MADE_BY_INIT, find_split, hold_out

ROBOFLOW_NAMES = "_darknet.labels"


def split_folder(
    folder: Path, name: str, names_file: Path | None, valid_share: float, seed: int
) -> tuple[PendingFiles, Dataset]:
    """The text of NAME.data and of its files, and the training images with their labels.

    `valid_share` and `seed` apply only if the folder has no validation images of its own.
    """
    images = images_in(folder)
    if not images:
        raise DataError(f"there is no image in {folder}, or in the folders below it")
    files = [path for pattern in ("[!.]*.yaml", "[!.]*.yml") for path in sorted(folder.glob(pattern))]
    yamls = [file for path in files if path.is_file() and (file := read_data_yaml(path))]
    split = find_split(folder, images, yamls)
    used = split.train + split.valid
    names = read_names(names_file) if names_file else _find_names(folder, used, yamls)
    dataset = scan(folder, len(names) if names else None, paths=used)
    if not names:
        dataset.classes = int(dataset.boxes[:, 0].max(initial=0)) + 1
        names = numbered(dataset.classes)
        log.warning("found no .names file or %s; write the real names in %s.names", NAMES_BESIDE_LABELS, name)
    log.info("%s", dataset.summary(names))

    train, valid = (
        [image for image in side if image not in dataset.unreadable] for side in (split.train, split.valid)
    )
    if not train:
        raise DataError(f"no training image can be read, of those in {split.source}")
    how = f"Keeping the split in {split.source}" if valid else "Splitting the images by their names"
    if not valid:
        train, valid = hold_out(train, valid_share, seed)
    unused = f"; {len(split.test):,} test images are not used" if split.test else ""
    log.info("%s: %d to train on, %d to validate on%s", how, len(train), len(valid), unused)

    pending: PendingFiles = {}
    add_job_files(pending, name, names, sorted(map(str, train)), sorted(map(str, valid)))
    pending[f"{name}.data"] = MADE_BY_INIT + pending[f"{name}.data"]
    return pending, inspect(folder, len(names), paths=train)[0]


def _find_names(folder: Path, images: list[Path], yamls: list[DataYaml]) -> list[str] | None:
    """The names that were exported with the labels come first: an export may number the classes anew."""
    places = {place for parent in {image.parent for image in images} for place in label_folders(str(parent))}

    def beside_labels(name: str) -> dict[Path, list[str]]:
        paths = [Path(place, name) for place in sorted({str(folder), *places})]
        return {path: read_names(path) for path in paths if path.is_file()}

    exported = {file.path: file.names for file in yamls if file.names} | beside_labels(ROBOFLOW_NAMES)
    names_files = {path: read_names(path) for path in files_in(folder, (".names",))}
    lists = exported or names_files or beside_labels(NAMES_BESIDE_LABELS)
    if not lists:
        return None
    source, names = next(iter(lists.items()))
    if any(others != names for others in lists.values()):
        raise DataError(f"these lists of names differ; choose one with -names:{some_of([*lists])}")
    log.info("Using the names in %s", source)
    for path, others in names_files.items():
        if others != names:
            log.warning(
                "%s differs from the names exported with the labels; to use it, give it to -names", path
            )
    return names
