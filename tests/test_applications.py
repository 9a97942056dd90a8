"""What applications ask of the Python interface."""

import copy
import multiprocessing
import pickle
import re
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import rare_nets
from jobs import CFG, DATA, edit, make_job
from PIL import Image

import pydarknet
from pydarknet import DarknetError, DataError
from pydarknet.cli import main
from pydarknet.detection import inputs
from pydarknet.loss import yolo

RANDOM = np.random.default_rng(0)
FRAME = RANDOM.integers(0, 256, (45, 70, 3), np.uint8)
BATCH, TRUTHS = RANDOM.random((4, 3, 32, 32), np.float32), [np.array([[1, 0.5, 0.5, 0.3, 0.3]])] * 4
WEIGHTS, LOW = "job/net.weights", 0.05


def load(cfg=CFG, weights=WEIGHTS, **options):
    return pydarknet.load_network(cfg, weights, device="reference", **options)


def train(**options):
    return pydarknet.train(DATA, CFG, device="reference", seed=0, **options)


@pytest.fixture(autouse=True)
def net(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_job()
    edit(anchors="20,20, 24,24")
    untrained = load(weights=None)
    untrained.measure_statistics(BATCH)
    untrained.save_weights(WEIGHTS)
    return load(names=["cat", "dog", "mouse"])


def numbers(detections):
    return np.array([(one.class_id, one.confidence, *one.box) for one in detections])


def test_nms_is_the_overlap_and_0_suppresses_nothing(net):
    strict, usual, none = (len(net.detect(FRAME, 0.001, nms=nms)) for nms in (0.01, 0.45, 0))
    assert strict < usual < none == 2 * 2 * 2 * 3


@pytest.mark.parametrize("classes", [["dog"], "dog", 1, {1}, np.array([1])], ids=repr)
def test_classes_are_names_or_numbers(net, classes):
    expected = [one for one in net.detect(FRAME, LOW) if one.name == "dog"]
    assert net.detect(FRAME, LOW, classes=classes) == expected != []


@pytest.mark.parametrize(
    ("options", "message"),
    [({"classes": ["dogs"]}, "did you mean 'dog'"), ({"classes": [3]}, "below 3"), ({"nms": 45}, "nms must")],
)
def test_a_wrong_option_is_refused(net, options, message):
    with pytest.raises(DataError, match=message):
        net.detect(FRAME, **options)


def test_hier_holds_for_one_call():
    rare_nets.network("yolo9000", Path(), "reference").save_weights("tree.weights")
    net = load("net.cfg", "tree.weights")
    usual = net.detect(FRAME, LOW)
    assert {one.class_id for one in net.detect(FRAME, LOW, hier=0)} != {one.class_id for one in usual}
    assert net.detect(FRAME, LOW) == usual


@pytest.mark.parametrize("names", [["a", "b"], [0, 1, 2]])
def test_a_list_of_names_must_fit(names):
    with pytest.raises(DataError, match="names must be 3 strings"):
        load(names=names)


def test_size_and_fit_are_as_if_the_cfg_had_them():
    sized, stretched = load(width=64, height=48), load(letterbox=False)
    square = cv2.resize(FRAME, (32, 32))
    assert stretched.detect(FRAME, LOW) != load().detect(FRAME, LOW)
    assert stretched.detect(square, LOW) == load().detect(square, LOW)
    edit(width=64, height=48)
    assert sized.detect(FRAME, LOW) == load().detect(FRAME, LOW)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "P"])
def test_a_pil_image_is_as_its_file(net, mode):
    image = Image.fromarray(FRAME).convert(mode)
    exif = image.getexif()
    exif[0x0112] = 6  # turned by a quarter
    image.save("turned.png", exif=exif)
    with Image.open("turned.png") as opened:
        assert net.detect(opened, LOW) == net.detect("turned.png", LOW)
        assert pydarknet.draw_detections(opened, []).shape == (70, 45, 3)


def test_a_deep_pil_image_is_not_clipped_in_silence(net):
    with pytest.raises(DataError, match="more than 8 bits"):
        net.detect(Image.new("I;16", (8, 8), 40_000))


def test_a_reversed_frame_is_not_copied_and_gives_the_same_input(net):
    view, copied = (
        inputs.prepare(rgb, net.settings, True) for rgb in (FRAME[..., ::-1], FRAME[..., ::-1].copy())
    )
    assert np.shares_memory(view.image, FRAME)
    assert view.input.tobytes() == copied.input.tobytes()
    assert view.image.tobytes() == copied.image.tobytes()


def test_classify_takes_what_detect_does(net):
    rare_nets.network("tree classifier", Path(), "reference").save_weights("classes.weights")
    classifier = load("net.cfg", "classes.weights")
    best = classifier.classify(FRAME, top=2)
    assert best[0].probability >= best[1].probability > 0
    assert [[one.name for one in top] for top in classifier.classify([Image.fromarray(FRAME)] * 2, 2)] == [
        [one.name for one in best]
    ] * 2
    with pytest.raises(pydarknet.WeightsError, match="without weights"):
        load("net.cfg", None).classify(FRAME)
    with pytest.raises(pydarknet.CfgError, match="is a detector"):
        net.classify(FRAME)


def test_a_list_runs_in_batches(net, monkeypatch):
    images = [FRAME[: 20 + 5 * i] for i in range(6)]
    alone, sizes, forward = [net.detect(image, LOW) for image in images], [], net.forward
    monkeypatch.setattr(net, "forward", lambda batch: sizes.append(len(batch)) or forward(batch))
    for together, expected in zip(net.detect(images, LOW), alone, strict=True):
        np.testing.assert_allclose(numbers(together), numbers(expected), atol=1e-4)
    assert (sizes, net.detect([])) == ([4, 2], [])


def test_a_video_gives_each_frame_and_may_be_left_early(net):
    writer = cv2.VideoWriter("in.avi", cv2.VideoWriter.fourcc(*"MJPG"), 10, (64, 48))
    for red in range(100, 250, 15):
        writer.write(np.full((48, 64, 3), (0, 0, red), np.uint8))
    writer.release()
    threads = threading.active_count()
    frames = list(net.detect_video(Path("in.avi"), LOW, classes="cat"))
    np.testing.assert_allclose([frame[0, 0, 0] for frame, _ in frames], range(100, 250, 15), atol=5)
    assert all(found == net.detect(frame, LOW, classes="cat") != [] for frame, found in frames)
    next(net.detect_video("in.avi"))
    assert threading.active_count() <= threads
    with pytest.raises(DataError, match="cannot find the video"):
        net.detect_video("absent.avi")


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_trains_on_as_the_original_would_and_apart_from_it(net, duplicate):
    net.layers[-1].ignore_thresh = 0.01
    net.train_step(BATCH, TRUTHS)
    Path(CFG).unlink()
    twin, before = duplicate(net), net.detect(FRAME, LOW)
    steps = [twin.train_step(BATCH, TRUTHS).loss for _ in range(2)]
    assert net.detect(FRAME, LOW) == before
    assert [net.train_step(BATCH, TRUTHS).loss for _ in range(2)] == steps
    assert (twin.detect(FRAME, LOW), twin.iteration) == (net.detect(FRAME, LOW), 3)
    assert duplicate(net.layers[-1]).ignore_thresh == 0.01


def test_a_pickle_does_not_pick_up_an_edit_of_its_loss(monkeypatch):
    Path("mine.py").write_bytes(Path(yolo.__file__).read_bytes())
    net = load(loss="mine.py")
    pickled = pickle.dumps(net)
    monkeypatch.delitem(sys.modules, net.architecture.custom_loss.__name__)  # as in another process
    assert pickle.loads(pickled).heads[0].loss_digest == net.heads[0].loss_digest
    del sys.modules[net.architecture.custom_loss.__name__]
    Path("mine.py").write_bytes(Path(yolo.__file__).read_bytes() + b"# edited\n")
    with pytest.raises(DarknetError, match="has changed since"):
        pickle.loads(pickled)


def test_a_network_goes_to_a_new_process(net):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(net.detect, FRAME, LOW).result() == net.detect(FRAME, LOW)


def test_networks_and_layers_print_as_what_they_are(net):
    assert repr(net).startswith("<tiny.cfg: a detector of 3 classes, 5 layers, 588 parameters, 32 x 32, ")
    assert repr(net.layers[-1]) == repr(net.heads[0]) == "<layer 4: [yolo] 3 classes>"


@pytest.mark.parametrize("flags", [{}, {"iou_thresh": 0.1, "thresh": 0.1, "nms": 0.2, "points": 11}], ids=str)
def test_evaluate_gives_what_map_prints(capsys, flags):
    flags = {"iou_thresh": 0.02} | flags
    metrics = load().evaluate(DATA, **flags)
    words = [word for key, value in flags.items() for word in (f"-{key}", str(value))]
    assert main(["detector", "map", DATA, CFG, WEIGHTS, "-device", "reference", *words]) == 0
    out = capsys.readouterr().out
    assert metrics.mean_ap > 0
    assert f") = {metrics.mean_ap:f}, or" in out
    assert f"TP = {metrics.tp}, FP = {metrics.fp}, FN = {metrics.fn}" in out
    assert re.findall(r"name = (.*), ap = (\S+)", out) == [(k.name, f"{k.ap:.2%}") for k in metrics.classes]


def test_evaluate_has_cocos_figures(net):
    pytest.importorskip("faster_coco_eval")
    assert 0 <= net.evaluate(DATA, coco=True).coco["AP50:95"] <= 1


def test_overrides_train_as_an_edited_cfg_does():
    overridden = train(
        overrides={"max_batches": 6, "steps": [3, 5], "scales": (0.5, 0.1), "adam": True}
    ).read_bytes()
    Path(CFG).write_text(Path(CFG).read_text().replace("[net]", "[net]\nadam=1"))
    edit(max_batches=6, steps="3,5", scales=".5,.1")
    assert train().read_bytes() == overridden


def test_a_mistyped_override_stops_the_run():
    with pytest.raises(pydarknet.CfgError, match="did you mean max_batches"):
        train(overrides={"max_batchs": 6})


def test_progress_is_lines_outside_a_notebook(capsys):
    train(progress=True, validate=True)
    out, err = capsys.readouterr()
    assert re.fullmatch(
        r"iteration 12 of 12, average loss [\d.]+, mAP [\d.]+%, 0:00:00 left", err.splitlines()[-1]
    )
    assert out == ""


def test_progress_in_a_notebook_is_a_bar_and_the_chart_even_if_the_run_is_stopped(monkeypatch, capsys):
    cells = []

    def display(bundle, raw, display_id):
        cells.append(bundle)
        return SimpleNamespace(update=lambda new, raw: bundle.update(new))

    def stop(report):
        if report.step.iteration == 5:
            raise StopIteration

    shell = SimpleNamespace(kernel=None)
    ipython = SimpleNamespace(get_ipython=lambda: shell, display=SimpleNamespace(display=display))
    monkeypatch.setattr("pydarknet.training.progress.sys", SimpleNamespace(modules={"IPython": ipython}))
    train(progress=True, callback=stop)
    assert cells[0]["text/html"].startswith('<progress value="5" max="12">')
    assert cells[1]["image/png"].startswith("iVBORw0KGgo")
    assert capsys.readouterr() == ("", "")
