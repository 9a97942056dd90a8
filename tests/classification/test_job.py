import shutil
from pathlib import Path

import jobs
import pytest
from pets import make_pets

from pydarknet.cli import main
from pydarknet.errors import DataError
from pydarknet.formats.files import BUNDLE
from pydarknet.network.architecture import Architecture
from pydarknet.prepare.classifier_job import Choices, classifier_job, has_class_folders
from pydarknet.prepare.job import write_new

PETS = Path("pets")


@pytest.fixture(autouse=True)
def _pets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_pets()


def test_class_folders_are_told_from_a_detectors_images():
    jobs.make_job()
    assert has_class_folders(PETS)
    assert not any(map(has_class_folders, [Path("job"), PETS / "cat", Path("pets.data")]))
    (PETS / "cat/0.txt").touch()
    assert not has_class_folders(PETS)


def test_each_class_is_split_and_the_job_learns(capsys):
    files = classifier_job(PETS, "new", choices=Choices(batch=8, max_batches=60))
    train, valid = (files[f"new_{key}.txt"].split() for key in ("train", "valid"))
    assert [Path(path).parent.name for path in valid] == files["new.labels"].split() == ["bird", "cat", "dog"]
    assert len({*train, *valid}) == len(train) + len(valid) == 9
    write_new(files, "")
    assert (
        main(["classifier", "train", "new.data", "new.cfg", "-topk", "-seed", "0", "-device", "reference"])
        == 0
    )
    assert "accuracy top1 = 1.000000" in capsys.readouterr().out


def test_a_split_in_folders_is_kept():
    for part in "train", "val":
        shutil.copytree(PETS, Path("split", part))
    assert has_class_folders(Path("split"))
    files = classifier_job(Path("split"), "new")
    assert files["new_valid.txt"] == files["new_train.txt"].replace("train", "val")


def test_an_empty_class_is_named():
    (PETS / "fish").mkdir()
    with pytest.raises(DataError, match=r"have no images.*\n  pets.fish"):
        classifier_job(PETS, "new")


def test_a_template_gets_the_classes_and_a_schedule_for_them():
    template = Architecture(BUNDLE / "darknet19.cfg")
    write_new(classifier_job(PETS, "new", choices=Choices(width=64), template=template), "")
    net = Architecture(Path("new.cfg"))
    assert (net.classes, net.settings.height, net.settings.max_batches, net.settings.burn_in) == (
        3,
        64,
        1000,
        100,
    )
    assert len(net.layers) == len(template.layers)
