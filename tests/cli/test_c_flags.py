"""Command lines that were written for the three C programs."""

import io
import json
from pathlib import Path

import cv2
import pytest
from fork_job import FILES, WEIGHTS, to_the_fork
from jobs import CFG, DATA, edit

from pydarknet.cli import arguments

# The forms in the READMEs of the fork and of hank-ai's Darknet, and in tutorials. N is DATA CFG WEIGHTS.
RUN = """
detect C W -i 0 -thresh 0.25
detector calc_anchors D -num_of_clusters 9 -width 416 -height 416
detector calcanchors D --num-of-clusters 6 -width 320 -height 256
detector demo N -i 1 in.avi
detector demo N -ext_output in.avi -dont_show
detector demo N in.avi -out_filename res.avi
detector demo N in.avi -dont_show -json_file_output results.json
detector demo N in.avi -w 1280 -h 720 -fps 30 -avg 3 -fullscreen
detector demo N in.avi -camera 0 -avgframes 1 -noshow -json_port -1
detector map N -iou_thresh 0.75
detector map N -gpus 0 -dontshow -points 101 -letterbox -map
detector recall N
detector test N -dont_show -ext_output
detector test N -ext_output -dont_show -out result.json
detector test N -thresh 0.25 -dont_show -save_labels
detector test N -ext_output a.png -hier 0.5 -gpus 0 --verbose -nocolour --threshold=0.3
detector valid N -gpus 0,1
detector train D C -dont_show -map -mAP_epochs 2
detector train N -clear 1 -map 0.5 -points 101 -letter_box -chart chart.png
detector train N -gpus 0,1,2,3
detector -gpus 0 -verbose -log output.log -map -dont_show train D C
partial C W tiny.conv.2 2 -i 0
version
--version
help
"""
SHORT = {"N": FILES, "D": [DATA], "C": [CFG], "W": [WEIGHTS]}


@pytest.fixture
def run(job, cli, monkeypatch):
    to_the_fork()
    edit(max_batches=2)
    monkeypatch.setattr(arguments, "find_spec", lambda name: None)
    monkeypatch.setattr("pydarknet.detection.plots.png", lambda figure: b"")  # for speed

    def run(line):
        monkeypatch.setattr("sys.stdin", io.StringIO("a.png\n"))
        return cli(*(part for word in line.split() for part in SHORT.get(word, [word])))

    return run


def objects(result):
    assert result.status == 0, result.err
    return [line for line in result.out.splitlines() if "%" in line]


@pytest.mark.parametrize("line", RUN.strip().splitlines())
def test_their_command_line_runs(run, line):
    result = run(line)
    assert result.status == 0, result.err
    assert ("usage:" in result.out) == (line == "help")


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("detector test N -benchmark_layers", "pydarknet speed"),
        ("detector demo N in.avi -http_post_host localhost", "-json_port"),
        ("detector test N --heatmaps", "pydarknet explain"),
        ("detector test N -h 720", "-height"),
        ("detector test N -skipclasses 5-2", "such as 2,5-8"),
        ("detector test N -letter_box -stretch", "not allowed with"),
    ],
)
def test_what_is_refused_names_the_remedy(run, line, remedy):
    result = run(line)
    assert result.status == 2
    assert remedy in result.err


def test_a_flag_without_effect_is_named(run):
    assert "-points has no effect" in run("detector test N -points 11 a.png").err


def test_without_an_extra_only_c_s_flags_lead_to_the_cpu(run):
    assert "using the CPU instead of GPU 0" in run("detect C W a.png -i 0").err
    assert run("detect C W a.png -device cuda:99").status == 1


def test_with_an_extra_the_gpu_is_required(monkeypatch):
    monkeypatch.setattr(arguments, "find_spec", lambda name: name == "cupy")
    assert (arguments.gpu_index("1"), arguments.first_gpu("2,3")) == ("cuda:1", "cuda:2")


@pytest.mark.parametrize(
    "command",
    [
        "detector test N a.png -ext_output",
        "detector demo N in.avi -ext_output",
        "detector map N",
        "detector recall N",
    ],
)
def test_a_size_acts_as_in_the_cfg(run, command):
    before, asked = objects(run(command)), objects(run(f"{command} -width 96 -height 64"))
    edit(width=96, height=64)
    assert before != asked == objects(run(command))


def test_stretching_can_be_forced(run):
    test = "detector test N a.png -ext_output"
    stretched, letterboxed = objects(run(test)), objects(run(f"{test} -letter_box"))
    Path(CFG).write_text(Path(CFG).read_text().replace("[net]", "[net]\nletter_box=1"))
    assert objects(run(test)) == letterboxed != stretched == objects(run(f"{test} -stretch"))


@pytest.mark.parametrize("command", ["test N a.png", "demo N in.avi", "valid N", "map N", "recall N"])
def test_nms_is_the_overlap_that_suppresses(run, command):
    def result(nms):
        out = objects(run(f"detector {command} -width 128 -height 128 -nms {nms}"))
        return out or Path("results/comp4_det_test_circle.txt").read_text()

    edit(anchors="40,40, 44,44")
    assert result(0.01) != result(1) == result(0)


def test_classes_can_be_skipped_or_hidden(run):
    every = objects(run("detector test N a.png"))
    rest = [line for line in every if not line.startswith("square")]
    assert sorted(objects(run("detector test N a.png --skip-classes=1,5-8"))) == sorted(rest) != sorted(every)
    Path("job/shapes.names").write_text("circle\ndont_show_square\ntriangle\n")
    assert sorted(objects(run("detector test N a.png -out a.json"))) == sorted(rest)
    assert len(json.loads(Path("a.json").read_text())[0]["objects"]) == len(rest)


def test_out_is_json_under_any_name_only_in_the_fork_s_dialect(run):
    for name in "result.txt", "drawn.png", "other -dialect pjreddie":
        assert run(f"detector test N a.png -out {name}").status == 0
    assert json.loads(Path("result.txt").read_text())[0]["filename"] == "a.png"
    assert cv2.imread("drawn.png").shape == cv2.imread("other.jpg").shape
    assert run("detector test N a.png -out job/train.txt").status == 1


def test_the_fork_takes_more_names_than_classes(run):
    usual = objects(run("detector test N a.png"))
    Path("job/shapes.names").write_text("circle\nsquare\ntriangle\nstar\n")
    result = run("detector test N a.png")
    assert objects(result) == usual
    assert "the first names are used" in result.err


@pytest.mark.parametrize("command", ["detector train N -map", "detector map N"])
def test_train_stands_in_for_valid(run, command):
    edit(DATA, valid="")
    result = run(command)
    assert result.status == 0
    assert "the training images are measured" in result.err


def test_calc_anchors_writes_the_counters(run):
    assert run("detector calc_anchors D -width 64 -height 64").status == 0
    assert Path("counters_per_class.txt").read_text() == "counters_per_class = 5, 8, 8\n"


def test_the_log_gets_both_outputs_and_spares_other_files(run):
    results = [run("detector test N a.png -log out.log") for _ in range(2)]
    logged = [line for line in Path("out.log").read_text().splitlines() if not line.startswith("# ")]
    assert sorted(logged) == sorted("".join(result.out + result.err for result in results).splitlines())
    assert run("detector test N a.png -log job/train.txt").status == 1


def test_dontdraw_bbox_leaves_the_frames(run):
    assert run("detector demo N in.avi -prefix f -dontdraw_bbox").status == 0
    assert run("detector demo N in.avi -prefix none -thresh 1").status == 0
    assert run("detector demo N in.avi -prefix drawn").status == 0
    plain, none, drawn = (Path(f"{name}_00000001.jpg").read_bytes() for name in ("f", "none", "drawn"))
    assert plain == none != drawn


def test_benchmark_repeats_a_frame_until_the_time_limit(run):
    result = run("detector demo N in.avi -benchmark -time_limit_sec 1")
    assert objects(result) == []
    assert result.out.count("AVG_FPS") > 4


@pytest.mark.parametrize("has_gstreamer", [False, True])
def test_a_pipeline_goes_to_gstreamer_as_typed(run, cli, monkeypatch, has_gstreamer):
    pipeline, opened, real = (
        r"videotestsrc ! video/x-raw, format=\(string\)BGR ! appsink",
        [],
        cv2.VideoCapture,
    )
    monkeypatch.setattr(cv2.videoio_registry, "hasBackend", lambda _: has_gstreamer)
    monkeypatch.setattr(cv2, "VideoCapture", lambda *source: opened.append(source) or real("in.avi"))
    result = cli("detector", "demo", *FILES, pipeline)
    assert opened == [(pipeline, cv2.CAP_GSTREAMER)] * has_gstreamer
    assert result.status == 0 if has_gstreamer else "built without GStreamer" in result.err


def test_a_tree_follows_hier_and_the_data_file_s_map(run):
    Path("small.tree").write_text("animal -1\nthing -1\ndog 0\n")
    text = Path(CFG).read_text().partition("[yolo]")[0]
    Path(CFG).write_text(f"{text}[region]\nclasses=3\nnum=2\nanchors=1,1, 2,2\nsoftmax=1\ntree=small.tree\n")
    test = "detector test N a.png -dialect pjreddie -thresh .1 -hier"
    assert any("triangle" in line for line in objects(run(f"{test} 0")))  # the third class is the child
    assert not any("triangle" in line for line in objects(run(f"{test} 1")))

    Path("one.map").write_text("2\n")
    edit(DATA, classes="3\nmap=one.map")
    assert run("detector valid N -dialect pjreddie").status == 0
    sizes = [Path(f"results/comp4_det_test_{name}.txt").stat().st_size for name in ("circle", "triangle")]
    assert sizes[0] > sizes[1] == 0
