"""A training job's text files. They are all drafted first, and none ever replaces a different file."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from pydarknet.errors import DataError
from pydarknet.formats.files import exists, some_of
from pydarknet.formats.labels import label_paths

PendingFiles = dict[str, str]  # the text for each path

NAMES_BESIDE_LABELS = "classes.txt"  # where labelling tools keep the names


def difficult_twin(image: str) -> str:
    """The fork's `difficult` list names images that do not exist. They lead to a second label file."""
    folder, name = os.path.split(image)
    return os.path.join(folder, f"difficult_{name}")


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
        pending.update({label_paths(twin)[-1]: "" for twin in unlabelled})

    paths = {key: f"{name}_{key}.txt" for key, images in lists.items() if images}
    pending.update({path: lines(lists[key]) for key, path in paths.items()})
    paths["names"] = f"{name}.names"
    pending[paths["names"]] = lines(names)
    options = [f"{key} = {_quoted(path)}" for key, path in paths.items()]
    pending[f"{name}.data"] = lines(
        [f"classes = {len(names)}", *options, "backup = backup", f"eval = {results}"]
    )


def _quoted(path: str) -> str:
    return f'"{path}"' if "#" in path or ";" in path else path


def write_new(pending: Mapping[str, str], remedy: str) -> None:
    """Write the files that do not exist yet. If one exists with other contents, write nothing."""
    contents = {path: text.encode(errors="surrogateescape") for path, text in pending.items()}
    existing = {path for path in contents if exists(path)}
    if different := sorted(path for path in existing if Path(path).read_bytes() != contents[path]):
        raise DataError(
            f"nothing was written: these files exist with other contents; {remedy}:{some_of(different)}"
        )
    for folder in {os.path.dirname(path) for path in contents}:
        Path(folder).mkdir(parents=True, exist_ok=True)
    for path, content in contents.items():
        if path not in existing:
            with open(path, "xb") as file:
                file.write(content)
