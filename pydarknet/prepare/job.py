"""A training job's text files. All of them are written or none, and none replaces a different file."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from pydarknet.errors import DataError
from pydarknet.formats.files import exists, some_of
from pydarknet.formats.labels import label_paths, new_label_path
from pydarknet.formats.writing import write_together

PendingFiles = dict[str, str]  # the text for each path

NAMES_BESIDE_LABELS = "classes.txt"  # where labelling tools keep the names


def difficult_twin(image: str) -> str:
    """The fork's `difficult` list names images that do not exist. They lead to a second label file."""
    folder, name = os.path.split(image)
    return os.path.join(folder, f"difficult_{name}")


def label_path_for(image: str) -> str:
    """The label file that the image has, or else where to put one.

    A job may start a labels/ tree in its own folder, since the original C looks nowhere else.
    """
    paths = label_paths(image)
    is_inside = Path(os.path.abspath(paths[-1])).is_relative_to(Path.cwd())
    return next(filter(exists, paths), None) or (paths[-1] if is_inside else new_label_path(image))


def lines(items: Iterable[str]) -> str:
    return "".join(f"{item}\n" for item in items)


def add_job_files(
    pending: PendingFiles,
    name: str,
    names: Sequence[str],
    train: list[str],
    valid: list[str],
    results: str = "voc",
) -> None:
    """Add NAME.data, NAME.names and the lists. `pending` already holds the new label files."""
    lists = {"train": train, "valid": valid}
    twins = [difficult_twin(image) for image in valid]
    unlabelled = [twin for twin in twins if not any(at in pending or exists(at) for at in label_paths(twin))]
    if len(unlabelled) < len(twins):
        lists["difficult"] = twins
        pending.update({label_path_for(twin): "" for twin in unlabelled})

    paths = {key: f"{name}_{key}.txt" for key, images in lists.items() if images}
    pending.update({path: lines(lists[key]) for key, path in paths.items()})
    paths["names"] = f"{name}.names"
    pending[paths["names"]] = lines(names)
    options = [f"{key} = {quoted(path)}" for key, path in paths.items()]
    pending[f"{name}.data"] = lines(
        [f"classes = {len(names)}", *options, "backup = backup", f"eval = {results}"]
    )


def quoted(path: str) -> str:
    return f'"{path}"' if "#" in path or ";" in path else path


def write_new(pending: Mapping[str, str | bytes], remedy: str) -> None:
    """Write the files that do not exist yet. If one exists with other contents, write nothing."""
    contents = {
        path: text if isinstance(text, bytes) else text.encode(errors="surrogateescape")
        for path, text in pending.items()
    }
    existing = {path for path in contents if exists(path)}
    if different := sorted(path for path in existing if Path(path).read_bytes() != contents[path]):
        raise DataError(
            f"nothing was written: these files exist with other contents; {remedy}:{some_of(different)}"
        )
    write_together({Path(path): content for path, content in contents.items() if path not in existing})
