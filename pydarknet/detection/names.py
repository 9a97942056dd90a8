"""Class names, and the check that the .data file, the .names file and the cfg agree on their number."""

from pydarknet.dialect import ALEXEYAB
from pydarknet.errors import DataError, log
from pydarknet.formats.data import DataFile, read_names
from pydarknet.formats.files import BUNDLE, StrPath, find_file
from pydarknet.network.architecture import Architecture

COCO_CLASSES = 80


def class_names(architecture: Architecture, data: DataFile | None = None) -> list[str]:
    """The .data file's names. Without one, COCO's for 80 classes. Otherwise the classes' numbers."""
    classes = architecture.classes
    if data is None:
        names = read_names(BUNDLE / "coco.names") if classes == COCO_CLASSES else None
    else:
        names = read_names(data.names_file) if data.names_file else None
        if names and len(names) > classes and architecture.dialect.name == ALEXEYAB.name:
            message = "%s has %d names, but %s has classes=%d; as in the fork, the first names are used"
            log.warning(message, data.names_file, len(names), architecture.path, classes)
            return names[:classes]
        require_same_classes(architecture, data, names)
    return names or numbered(classes)


def numbered(classes: int) -> list[str]:
    return [f"class {class_id}" for class_id in range(classes)]


def names_in(names_file: StrPath | None, architecture: Architecture) -> list[str]:
    """The names in a file that is given without a .data file. With none, those of `class_names`."""
    if names_file is None:
        return class_names(architecture) if architecture.heads else []
    names = read_names(find_file(names_file))
    if len(names) != architecture.classes:
        raise DataError(
            f"{names_file} has {len(names)} names, but {architecture.path} has classes={architecture.classes}"
        )
    return names


def require_same_classes(architecture: Architecture | None, data: DataFile, names: list[str] | None) -> None:
    counts = {}
    if data.classes is not None:
        counts[f"{data.section.where('classes')} has classes={data.classes}"] = data.classes
    if names is not None:
        counts[f"{data.names_file} has {len(names)} names"] = len(names)
    if architecture is not None:
        counts[f"{architecture.path} has classes={architecture.classes}"] = architecture.classes
    if len(set(counts.values())) > 1:
        raise DataError(
            f"the number of classes differs: {', '.join(counts)}. Make them equal; in the cfg, change "
            "`classes` in every head and `filters` in the layer above it"
        )
