import shutil
from pathlib import Path

import jobs
import pytest
from pets import make_pets

import pydarknet
from pydarknet.cli import main
from pydarknet.errors import DataError
from pydarknet.formats.files import BUNDLE
from pydarknet.network.architecture import Architecture
from pydarknet.prepare.classifier_job import classifier_job, has_class_folders
from pydarknet.prepare.job import write_new
from pydarknet.prepare.recipe import Overrides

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


def test_init_splits_each_class_and_prints_a_command_that_learns(capsys):
    assert main(["init", "pets", "-out", "new", "-batch", "8", "-max_batches", "60"]) == 0
    train, valid = (Path(f"new_{key}.txt").read_text().split() for key in ("train", "valid"))
    for side in train, valid:
        assert sorted({Path(path).parent.name for path in side}) == Path("new.labels").read_text().split()
    assert len({*train, *valid}) == len(train) + len(valid) == 9
    command = capsys.readouterr().out.split()[-5:]
    assert command == ["classifier", "train", "new.data", "new.cfg", "-topk"]
    assert main([*command, "-seed", "0", "-device", "reference"]) == 0
    assert "accuracy top1 = 1.000000" in capsys.readouterr().out


def test_init_starts_from_a_classifier_of_other_classes():
    shutil.rmtree(PETS / "dog")
    assert main(["init", "pets", "-out", "new", "-from", "pets.cfg", "-weights", "random.weights"]) == 0
    old, new = (
        pydarknet.load_network(*files, device="reference").parameters()
        for files in (("pets.cfg", "random.weights"), ("new.cfg", "new_start.weights"))
    )
    assert (old[0]["weights"] == new[0]["weights"]).all()
    assert len(new[1]["biases"]) == 2


def test_a_split_in_folders_is_kept():
    for part in "train", "val":
        shutil.copytree(PETS, Path("split", part))
    assert has_class_folders(Path("split"))
    files = classifier_job(Path("split"), "new")
    assert files["new_valid.txt"] == files["new_train.txt"].replace("train", "val")


def test_an_earlier_runs_backup_folder_is_no_class(monkeypatch):
    monkeypatch.chdir(PETS)
    shutil.copytree("cat", "backup")
    assert classifier_job(Path(), "new")["new.labels"].split() == ["bird", "cat", "dog"]


def test_an_empty_class_is_named():
    (PETS / "fish").mkdir()
    with pytest.raises(DataError, match=r"have no images.*\n  pets.fish"):
        classifier_job(PETS, "new")


def test_a_template_gets_the_classes_and_a_schedule_for_them():
    template = Architecture(BUNDLE / "darknet19.cfg")
    write_new(classifier_job(PETS, "new", overrides=Overrides(width=64), template=template), "")
    net = Architecture(Path("new.cfg"))
    assert (net.classes, net.settings.height, net.settings.max_batches, net.settings.burn_in) == (
        3,
        64,
        1000,
        100,
    )
    assert len(net.layers) == len(template.layers)
