import io
import os
import re
import shutil
from pathlib import Path

import jobs
import numpy as np
import pytest
from jobs import edit
from pets import CFG, DATA, TINY, WEIGHTS, make_pets
from rare_nets import NETS

import pydarknet
from pydarknet.classification.classify import classify
from pydarknet.formats.data import read_data
from pydarknet.network.architecture import Architecture
from pydarknet.training.classifier import ClassifierTask

RECORDED = Path(__file__).parent / "recorded" / "pets"
DEVICE = "-device", "reference"
TRAIN = "classifier", "train", DATA, CFG, *DEVICE
VALID, PREDICT = (("classifier", command, DATA, CFG, WEIGHTS, *DEVICE) for command in ("valid", "predict"))
NUMBER = re.compile(r"\d+\.\d+")


@pytest.fixture(autouse=True)
def _pets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_pets()


def add_to_net(lines):
    Path(CFG).write_text(TINY.replace("[net]", f"[net]\n{lines}"))


def saved():
    return sorted(path.name for path in Path("backup").glob("pets*") if path.suffix != ".state")


@pytest.mark.parametrize("dialect", ["pjreddie-cpu", "alexeyab"])
@pytest.mark.parametrize("words", [VALID, (*PREDICT, "pets/cat/0.png")], ids=["valid", "predict"])
def test_the_lines_are_those_of_c(cli, words, dialect):
    texts = cli(*words, "-dialect", dialect).out, (RECORDED / f"{dialect}_{words[1]}.txt").read_text()
    ours, theirs = (re.sub(r"in \S+ milli", "in milli", text.replace(os.sep, "/")) for text in texts)
    assert re.sub(r"\d", "0", ours) == re.sub(r"\d", "0", theirs)
    assert NUMBER.sub("", ours) == NUMBER.sub("", theirs)
    np.testing.assert_allclose(*(np.float64(NUMBER.findall(text)) for text in (ours, theirs)), atol=1.5e-6)


def test_training_learns_and_prints_the_originals_lines(cli):
    edit(CFG, max_batches=40, learning_rate=0.02)
    result = cli(*TRAIN, "-topk", "-seed", 1)
    lines = result.out.splitlines()
    assert lines[:5] == ["pets", "1", "Learning Rate: 0.02, Momentum: 0.9, Decay: 0.0001", "9", "12 16"]
    assert re.fullmatch(r"1, 0\.667: (\S+), \1 avg, 0\.020000 rate, \S+ seconds, 6 images", lines[5])
    assert lines[-3:-1] == [" accuracy top1 = 1.000000 ", " accuracy top2 = 1.000000 "]
    assert saved() == ["pets.weights", "pets_best.weights"]
    assert Path("backup/history_pets.csv").read_text().splitlines()[0].endswith(",top1")
    assert Path("backup/chart_pets.png").exists()
    last = cli(*VALID[:4], "backup/pets.weights", *DEVICE).out.splitlines()[-1]
    assert last == "8: top 1: 1.000000, top 2: 1.000000"


def test_the_forks_augmentations_train_under_its_checkpoint_names(cli):
    add_to_net("cutmix=1\nmosaic=1\nblur=1\nlabel_smooth_eps=.1\ngaussian_noise=5")
    result = cli(*TRAIN, "-show_imgs")
    assert result.out.endswith(" hours left\n")
    assert result.err.count("a classifier trains without gaussian_noise") == 1
    assert saved() == ["pets_final.weights"]
    assert len(list(Path("backup/aug_pets").glob("*.jpg"))) == 32


@pytest.mark.parametrize(
    ("images", "expected"), [(1000, {167: 1, 334: 2}), (100, {167: 10, 334: 20}), (9, {150: 100, 300: 200})]
)
def test_the_original_numbers_checkpoints_by_epoch_and_short_epochs_are_thinned(images, expected):
    task = ClassifierTask(Architecture(Path(CFG)), read_data(DATA))
    assert {n: epoch for n in range(1, 400) if (epoch := task.checkpoint_number(n, images))} == expected


def test_a_resumed_run_ends_as_an_unbroken_one_and_keeps_its_weights(cli):
    cli(*TRAIN, "-seed", 1, "-saveweights", 5)
    unbroken = Path("backup/pets.weights").read_bytes()
    assert cli(*TRAIN, "backup/pets_5.weights").status == 0
    assert Path("backup/pets.weights").read_bytes() == unbroken
    assert Path("backup/pets.earlier-1/pets.weights").read_bytes() == unbroken


def test_a_classifier_is_cut_into_a_detectors_backbone(cli):
    jobs.make_job()
    Path(CFG).write_text(jobs.TINY.split("[dropout]")[0] + "[connected]\noutput=3\n[softmax]\n")
    cli(*TRAIN)
    assert cli("partial", CFG, "backup/pets.weights", "pets.conv.1", 1).status == 0
    edit(learning_rate=0)
    assert cli(*jobs.TRAIN, "pets.conv.1", *DEVICE).status == 0
    ours, its = (
        pydarknet.load_network(*files, device="reference").parameters()[0]["weights"]
        for files in ((CFG, "backup/pets.weights"), (jobs.CFG, jobs.FINAL))
    )
    np.testing.assert_array_equal(ours, its)


def only_error(result):
    assert result.status == 1
    assert result.err.count("error:") == 1
    return result.err.partition("error: ")[2]


@pytest.mark.parametrize("words", [TRAIN, VALID])
@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("bird cat", "labels.txt has 2 lines, and pets.cfg has 3 outputs"),
        ("Bird cat dog", "3 of its 9 paths contain no label from labels.txt"),
        ("cat cat dog", "each class needs a label of its own"),
    ],
)
def test_a_wrong_label_list_is_named(cli, words, labels, expected):
    Path("labels.txt").write_text(labels.replace(" ", "\n"))
    assert expected in only_error(cli(*words))


def test_a_longer_list_is_cut_to_the_data_files_classes_as_for_imagenet1k(cli):
    whole = cli(*VALID).out
    Path("labels.txt").write_text("bird\ncat\ndog\npets\n0\n")
    assert cli(*VALID).out == whole


def test_an_ambiguous_path_stops_the_run(cli):
    shutil.copy("pets/cat/0.png", "pets/cat_and_dog.png")
    Path("list.txt").write_text(Path("list.txt").read_text() + "pets/cat_and_dog.png")
    assert f"pets{os.sep}cat_and_dog.png: cat or dog" in only_error(cli(*TRAIN))


def test_a_class_without_images_stops_training_but_not_validation(cli):
    shutil.rmtree("pets/dog")
    assert re.search(r"list.txt has no image of these classes.*\n  dog\n", only_error(cli(*TRAIN)))
    assert cli(*VALID).out.splitlines()[-1].startswith("5: top 1: ")


@pytest.mark.parametrize("words", [TRAIN, VALID, PREDICT])
def test_a_detectors_cfg_is_sent_to_its_own_command(cli, words):
    Path(CFG).write_text(jobs.TINY)
    assert "this net is a detector, not a classifier; use `pydarknet detector`" in only_error(cli(*words))


def test_a_classifiers_cfg_is_sent_to_its_own_command(cli):
    assert "use `pydarknet classifier`" in only_error(cli("detector", "train", DATA, CFG))


def test_a_damaged_image_is_skipped(cli):
    Path("pets/cat/1.png").write_text("not a picture")
    result = cli(*VALID)
    assert "pets/cat/1.png" in result.err
    assert result.out.splitlines()[-1].startswith("7: top 1: ")
    assert cli(*TRAIN).status == 0


def test_predict_shows_names_for_a_folder_or_for_typed_paths(cli, monkeypatch):
    Path("names.txt").write_text("Vogel\nKatze\nHund\n")
    Path(DATA).write_text(Path(DATA).read_text() + "names=names.txt\n")
    assert cli(*PREDICT, "pets/cat", "-t", 9).out.count("%: Hund") == 3
    monkeypatch.setattr("sys.stdin", io.StringIO("nowhere.png\npets/cat/0.png\n"))
    result = cli(*PREDICT, "-t", 1)
    assert (result.status, result.out.count("Enter Image Path: ")) == (1, 3)
    assert "34.31%: Katze\n" in result.out


def test_hier_gives_the_most_specific_class_that_is_sure_enough(cli):
    Path("a.tree").write_text("bird -1\ncat 0\ndog 0\n")
    Path(CFG).write_text(TINY + "tree=a.tree\n")
    words = *PREDICT, "pets/cat/0.png"
    assert cli(*words).out == "50.29%: cat\n49.71%: dog\n"  # 34.31 and 33.91, within their group
    assert cli(*words, "-hier", 0.4).out == "50.29%: cat\n100.00%: bird\n"
    assert cli(*words, "-hier", 0.6).out == "100.00%: bird\n"


def test_classify_takes_paths_and_arrays():
    network = pydarknet.load_network(CFG, WEIGHTS, device="reference")
    image = pydarknet.data.images.read_image("pets/cat/0.png")
    from_path, from_array = classify(network, ["pets/cat/0.png", image], "abc", top=1)
    assert from_path == from_array == [("b", 1, pytest.approx(0.3431, abs=1e-4))]


def test_the_librarys_train_takes_a_classifier():
    reports = []
    assert (
        pydarknet.train(DATA, CFG, device="reference", validate=True, callback=reports.append).name
        == "pets.weights"
    )
    assert 0 <= reports[-1].validation.top1 <= 1


def test_yolo_trains_and_tests_with_no_data_file(cli):
    jobs.make_job()
    Path("v1.cfg").write_text(NETS["yolov1"])
    edit("v1.cfg", max_batches=3)
    assert "give the images with -train LIST" in only_error(cli("yolo", "train", "v1.cfg"))
    images = read_data(jobs.DATA).train
    assert "Detection Avg IOU" in cli("yolo", "train", "v1.cfg", "-train", images, *DEVICE).out
    words = "v1.cfg", "backup/v1_final.weights", "pets/cat/0.png", *DEVICE
    ours, general = (
        cli(*command, *words).out.splitlines()[1:]
        for command in (("yolo", "test"), ("detect", "-thresh", 0.2, "-nms", 0.4))
    )
    assert ours == general
    assert cli("yolo", "test", *words, "-thresh", 0).out.count("class ") > len(ours)


def test_a_detector_trains_with_blur_noise_and_mixup(cli):
    jobs.make_job()
    weights = []
    for lines in "flip=1", "mixup=1", "blur=1", "gaussian_noise=9", "cutmix=1":
        Path(jobs.CFG).write_text(jobs.TINY.replace("[net]", f"[net]\n{lines}"))
        result = cli(*jobs.TRAIN, "-seed", 1, *DEVICE)
        weights.append(jobs.FINAL.read_bytes())
    assert len(set(weights)) == 4
    assert weights[-1] == weights[0]
    assert "a detector trains without cutmix" in result.err
