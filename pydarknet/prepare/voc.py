"""Pascal VOC's XML: a file for each image, with an `object` for each box."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from pydarknet.errors import DataError, log
from pydarknet.formats.data import read_names
from pydarknet.formats.files import MIB, clean_path, files_in, images_in, read_lines, some_of
from pydarknet.prepare.convert import Annotated, Annotations, Object, pixels

# The training and validation lists in ImageSets/Main: the first pair that is there is used.
SPLITS = (("trainval", "test"), ("train", "val"), ("train", "test"))
CORNERS = ("xmin", "ymin", "xmax", "ymax")


def read_voc(folders: Sequence[Path], names_file: Path | None = None) -> Annotations:
    """Each folder holds XML files and images, at any depth. Classes are in alphabetical order, as VOC's."""
    train: list[Annotated] = []
    valid: list[Annotated] = []
    for folder in folders:
        entries = _read_folder(folder)
        for part, stems in zip((train, valid), _split(folder), strict=True):
            part += [entry for xml, entry in entries.items() if stems is None or xml.stem in stems]

    found = sorted({item.name for entry in train + valid for item in entry.objects})
    names = read_names(names_file) if names_file else found
    if unknown := [name for name in found if name not in names]:
        raise DataError(
            f"the annotations have classes that are not in {names_file}; add them:{some_of(unknown)}"
        )
    return Annotations(names, train, valid)


def _split(folder: Path) -> tuple[set[str] | None, set[str]]:
    """The stems for training, or None for all, and those for validation."""
    for pair in SPLITS:
        lists = [folder / "ImageSets" / "Main" / f"{part}.txt" for part in pair]
        if all(path.is_file() for path in lists):
            log.info("Training on %s, and validating on %s", *lists)
            train, valid = (set(read_lines(path, "a list of names", DataError, 256 * MIB)) for path in lists)
            return train, valid
    return None, set()


def _read_folder(folder: Path) -> dict[Path, Annotated]:
    images = defaultdict(list)
    for image in images_in(folder):
        images[image.stem].append(image)
    entries = {}
    for xml in files_in(folder, (".xml",)):
        try:
            root = ElementTree.parse(xml).getroot()
            if root.tag == "annotation":
                size = (_number(root.findtext(f"size/{side}") or "0") for side in ("width", "height"))
                width, height = size
                objects = [_read_object(element) for element in root.findall("object")]
                entries[xml] = Annotated(_image_of(xml, root, images), width, height, objects)
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            raise DataError(f"cannot read {xml} as a VOC annotation: {error}; fix or remove it") from None
    if not entries:
        raise DataError(f"{folder} has no VOC annotation: an .xml file with an <annotation> in it")
    return entries


def _image_of(xml: Path, root: ElementTree.Element, images: dict[str, list[Path]]) -> str:
    """The nearest image of the XML file's own name. <filename> comes second: renaming leaves it stale."""
    named = Path(clean_path((root.findtext("filename") or "").strip()))
    candidates = images.get(xml.stem) or images.get(named.stem)
    if not candidates:
        return str(xml.with_name(named.name or f"{xml.stem}.jpg"))  # to be reported as missing

    def nearness(image: Path) -> tuple[bool | int, ...]:
        shared = len(os.path.commonpath([image.absolute(), xml.absolute()]))
        return shared, image.parent.name in ("JPEGImages", xml.parent.name), image.name == named.name

    return str(max(candidates, key=nearness))


def _read_object(element: ElementTree.Element) -> Object:
    """VOC counts pixels from 1. As in Darknet's own script, 1 is taken from all four numbers."""
    texts = {
        tag: (element.findtext(tag) or "").strip() for tag in ("name", *(f"bndbox/{c}" for c in CORNERS))
    }
    if missing := [tag for tag, text in texts.items() if not text]:
        raise ValueError(f"an <object> has no <{missing[0]}>")
    name, *corners = texts.values()
    x1, y1, x2, y2 = (_number(text) - 1 for text in corners)
    difficult = (element.findtext("difficult") or "").strip().lower() in ("1", "true")
    return Object(" ".join(name.split()), min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2), difficult)


def _number(text: str) -> float:
    return pixels(text.replace(",", "."))
