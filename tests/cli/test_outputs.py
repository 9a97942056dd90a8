"""The rule for outputs, the standard streams, and the commands that are printed."""

import io
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import cv2
import pytest
from jobs import CFG, DATA, start, words_of

from pydarknet.data.images import read_image, write_image
from pydarknet.detection import find, video
from pydarknet.detection.pictures import is_drawn
from pydarknet.formats.weights import read_weights, write_weights
from pydarknet.formats.writing import SIGNATURE

IMAGE, OTHER = "job/images/valid_000.jpg", "job/images/valid_001.jpg"
WEIGHTS = "random.weights"
MODEL = f"{DATA} {CFG} {WEIGHTS} -device reference"
TEST, DEMO = f"detector test {MODEL} -thresh .3", f"detector demo {MODEL} -thresh .3 in.avi"
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")


@pytest.fixture
def run(weights, cli):
    """Runs a command line beside a video, two folders of photographs, and trained weights."""
    writer = cv2.VideoWriter("in.avi", cv2.VideoWriter.fourcc(*"MJPG"), 12, (192, 192))
    for path in sorted(Path("job/images").glob("train*")):
        writer.write(cv2.imread(str(path)))
    writer.release()
    shutil.copy("in.avi", "holiday.avi")
    for source, name in (IMAGE, "day1/a.jpg"), (OTHER, "day1/b.jpg"), (IMAGE, "day2/b.jpg"):
        Path(name).parent.mkdir(exist_ok=True)
        shutil.copy(source, name)
    header, values = read_weights(weights)
    write_weights("trained.weights", header._replace(seen=64), [values])
    return lambda line: cli(*shlex.split(line))


def files():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize(
    ("line", "source", "name"),
    [
        (f"{TEST} day1 -out day2", IMAGE, "day2/b.jpg"),
        (f"{TEST} day1 -out day1/keep", IMAGE, "day1/keep/b.jpg"),
        (f"{TEST} -out b.jpg", OTHER, "b.jpg"),
        (f"{TEST} {IMAGE} -out notes.json", DATA, "notes.json"),
        (f"{DEMO} -out_filename out.avi", "holiday.avi", "out.avi"),
        (f"{DEMO} -prefix f", IMAGE, "f_00000005.jpg"),
        (f"partial {CFG} {WEIGHTS} best.weights 2", "trained.weights", "best.weights"),
        (f"partial {CFG} {WEIGHTS} best.weights 5", "trained.weights", "best.weights"),
        (f"partial {CFG} trained.weights ported.weights 2", WEIGHTS, "ported.weights"),
        (f"detector valid {MODEL} -out x", "job/labels/valid_000.txt", "results/xsquare.txt"),
        (f"detector map {MODEL}", IMAGE, "results/random_pr.png"),
        (f"detector calc_anchors {DATA} -width 32 -height 32", "job/train.txt", "anchors.txt"),
        (f"explain {MODEL} {IMAGE} -out index.html", DATA, "index.html"),
    ],
)
def test_a_users_file_is_refused_before_any_write(run, monkeypatch, line, source, name):
    monkeypatch.setattr("sys.stdin", io.StringIO(f"{IMAGE}\nb.jpg\n"))
    Path(name).parent.mkdir(exist_ok=True)
    shutil.copy(source, name)
    before = files()
    result = run(line)
    assert (result.status, f"would replace {Path(name)}," in result.err) == (1, True)
    assert files() == before


def test_valid_keeps_its_own_list(run):
    Path(DATA).write_text(Path(DATA).read_text() + "results = job\neval = imagenet\n")
    assert "valid.txt, which is an input" in run(f"detector valid {MODEL} -out valid").err


@pytest.mark.parametrize(
    "line",
    [
        f"{TEST} {IMAGE} -out a.png",
        f"{TEST} day1 -out day1/found",
        f"{TEST} day1 -out all.json",
        f"{DEMO} -prefix f",
        *(f"{DEMO} -out_filename out{suffix}" for suffix in video.CODECS),
        f"partial {CFG} trained.weights cut 2",
        f"partial {CFG} trained.weights whole 5",
        f"detector valid {MODEL}",
        f"detector map {MODEL}",
        f"detector calc_anchors {DATA} -width 32 -height 32",
        f"explain {MODEL} {IMAGE} -json e.json",
    ],
)
def test_a_command_replaces_its_own_results(run, line):
    assert run(line).status == 0
    names = set(files())
    assert run(line).status == 0
    assert set(files()) == names


@pytest.mark.parametrize("kind", ["coco", "imagenet"])
def test_valid_replaces_its_own_results_of_every_kind(run, kind):
    Path(DATA).write_text(Path(DATA).read_text() + f"eval = {kind}\n")
    Path("job/valid.txt").write_text("day1/a.jpg\nday1/b.jpg\n")
    assert run(f"detector valid {MODEL}").status == run(f"detector valid {MODEL}").status == 0


def test_no_table_of_ids_outlives_its_results(run):
    Path(DATA).write_text(Path(DATA).read_text() + "eval = coco\n")
    for image in "day1/a.jpg", OTHER:
        Path("job/valid.txt").write_text(image)
        run(f"detector valid {MODEL}")
    assert json.loads(Path("results/coco_results_image_ids.json").read_text()) == {str(Path(OTHER)): 1}


def test_export_replaces_only_its_own_model(run):
    pytest.importorskip("onnx")
    line = f"export {CFG} {WEIGHTS} m.onnx"
    assert run(line).status == run(line).status == 0
    Path("m.onnx").write_bytes(Path("m.onnx").read_bytes().replace(b"\x09pydarknet", b"\x07pytorch", 1))
    assert "would replace m.onnx" in run(line).err


@pytest.mark.parametrize("thresh", [0.3, 1])
@pytest.mark.parametrize(
    "line", [f"{TEST} {IMAGE} -out a.jpg", f"{TEST} day1 -out found", f"{DEMO} -out_filename o.mp4"]
)
def test_the_unsigned_results_of_the_first_release_are_replaced(run, monkeypatch, line, thresh):
    before = files()
    with monkeypatch.context() as patch:
        patch.setattr("pydarknet.detection.outputs.write_picture", write_image)
        patch.setattr(video, "SIGNATURE", bytes(len(SIGNATURE)))
        assert run(f"{line} -thresh {thresh}").status == 0
    assert not any(SIGNATURE in data for data in files().values() if data)
    assert files() != before
    assert run(line).status == 0


def test_a_signed_picture_decodes_as_an_unsigned_one_and_no_photograph_counts_as_drawn(run):
    for suffix in ".jpg", ".png":
        run(f"{TEST} {IMAGE} -thresh 1 -out signed{suffix}")
        write_image(f"plain{suffix}", read_image(IMAGE))
        assert (read_image(f"signed{suffix}") == read_image(f"plain{suffix}")).all()
        assert is_drawn(Path(f"signed{suffix}"))
    assert not any(map(is_drawn, Path("job/images").iterdir()))


def test_two_images_never_share_a_picture(run):
    write_image("day2/b.bmp", read_image(IMAGE))
    shutil.copy(IMAGE, "day2/b.bmp.jpg")
    run(f"{TEST} day2")
    assert len(list(Path("predictions").iterdir())) == 3


@contextmanager
def files_limited_to(size):
    """Writes past this size fail, as they do on a full disk."""
    import resource

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@posix
@pytest.mark.parametrize("name", ["out.mp4", "out.avi", "out.mkv"])
def test_a_full_disk_leaves_the_earlier_video(run, name):
    assert run(f"{DEMO} -out_filename {name}").status == 0
    before = files()
    with files_limited_to(Path(name).stat().st_size // 2):
        result = run(f"{DEMO} -out_filename {name}")
    assert (result.status, f"cannot write {name}: File too large" in result.err) == (1, True)
    assert "Saved" not in result.err
    assert files() == before


@posix
def test_a_full_disk_leaves_nothing_of_init(run):
    line, before = f"init job/images -from {CFG} -out new/cells", files()
    with files_limited_to(300):
        result = run(line)
    assert (result.status, bool(re.search(r"cannot write .*\.cfg", result.err))) == (1, True)
    assert files() == before
    assert run(line).status == 0


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_leaves_a_playable_video_and_valid_json(run, monkeypatch, name):
    number, real, calls = getattr(signal, name), find.objects_in, count(1)
    if signal.getsignal(number) == signal.SIG_IGN and name == "SIGHUP":
        pytest.skip("running under nohup")

    def objects_in(*arguments):
        if next(calls) % 3 == 0:
            try:
                signal.raise_signal(number)
            finally:
                signal.raise_signal(signal.SIGTERM)  # a second one must not break into the cleanup
        return real(*arguments)

    monkeypatch.setattr(find, "objects_in", objects_in)
    assert run(f"{DEMO} -out_filename out.mp4").status == 128 + number
    assert run(f"{TEST} job/images -out x.json").status == 128 + number
    capture = cv2.VideoCapture("out.mp4")
    assert [capture.read()[0] for _ in range(3)] == [True, True, False]
    assert len(json.loads(Path("x.json").read_text())) == 2
    assert not list(Path().rglob(".*"))


@posix
def test_closed_streams_are_quiet(weights):
    words = f"{TEST} -out x.json".split()
    assert start(*words, stdout=None, stderr=None, preexec_fn=lambda: os.closerange(0, 3)).wait() == 0
    assert json.loads(Path("x.json").read_text()) == []


def test_a_reader_that_leaves_ends_the_command_quietly(job):
    with start("ops", CFG, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert "rror" not in process.stderr.read()
        assert process.wait() == 1


def test_new_labels_stay_in_a_project_that_lies_under_raw(run, monkeypatch, cli):
    model = [Path(name).resolve() for name in (CFG, WEIGHTS)]
    shutil.copytree("day1", "raw/project/photos")
    monkeypatch.chdir("raw/project")
    cli("detect", *model, "photos/a.jpg", "-save_labels", "-device", "reference")
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    Path("photos/b.xml").write_text(f"<annotation><object><name>x</name>{box}</object></annotation>")
    cli("convert", "voc", "photos")
    assert Path("photos/a.txt").exists() and Path("photos/b.txt").exists()
    assert not Path("../../labels").exists()


def test_a_voc_row_has_six_fields_whatever_the_images_name(run):
    shutil.copy(IMAGE, "my best photo.jpg")
    Path("job/valid.txt").write_text("my best photo.jpg\n")
    run(f"detector valid {MODEL}")
    rows = [row.split() for row in Path("results/comp4_det_test_circle.txt").read_text().splitlines()]
    assert {(row[0], len(row)) for row in rows} == {("my%20best%20photo", 6)}


@pytest.mark.parametrize(
    "line",
    [
        f"{TEST} {IMAGE}",
        f"{TEST} \x1b.jpg",
        f"{TEST} -\x1b",
        f"detector check {DATA}",
        f"explain {MODEL} {IMAGE}",
    ],
)
def test_control_characters_in_names_stay_text(run, line):
    Path("job/shapes.names").write_text("".join(f"\x1b[2J{name}\n" for name in "abc"))
    result = run(line)
    assert "\x1b" not in result.out + result.err
    assert "\\x1b" in result.out + result.err


def test_every_path_may_have_backslashes(run, cli):
    shutil.copy(WEIGHTS, "job")
    words = [word.replace("/", "\\") for word in (DATA, CFG, f"job/{WEIGHTS}", IMAGE, "-out", "new/a.png")]
    assert cli("detector", "test", *words, "-device", "reference").status == 0
    assert Path("new/a.png").exists()


def test_the_commands_that_init_prints_run(run, monkeypatch, cli):
    shutil.copy(WEIGHTS, "job/tiny.weights")
    Path("my project").mkdir()
    monkeypatch.chdir("my project")
    out = cli(
        "init", "../job/images", "-from", f"../{CFG}", "-out", "it's", "-max_batches", 2, "-batch", 2
    ).out
    commands = [words_of(line)[1:] for line in out.splitlines() if line.startswith("  ")]
    assert [cli(*words).status for words in commands] == [0]
