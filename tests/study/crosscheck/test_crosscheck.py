"""The command. What it finds about our layers is tested in tests/parity."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import nets
import numpy as np
import pytest
from crosschecks import RESIDUAL, SAMPLES, plant, row
from jobs import DATA, make_job
from PIL import ExifTags, Image

from pydarknet.cli import main
from pydarknet.formats.data import read_data
from pydarknet.study.crosscheck import builds, run
from pydarknet.study.crosscheck.header import read_header


def is_layer_15(conv, *_):
    return conv.weight_shape[0] == 7 and conv.window.size == 1


def test_it_finds_debians_library_and_agrees_with_it(command, libdarknet):
    status, text = command("-json", "r.json")
    assert status == 0
    assert "(the original, CPU build)" in text
    assert "pjreddie-cpu (to match the library)" in text
    assert text.count("All agree.") == 1
    report = json.loads(Path("r.json").read_text())
    assert (report["format_version"], report["agrees"], report["first_departure"]) == (1, True, None)
    assert sorted(path.name for path in Path().iterdir()) == ["net.cfg", "r.json"]


def test_a_planted_fault_is_blamed_on_its_layer_alone(with_c, monkeypatch):
    plant(monkeypatch, "conv_forward", is_layer_15)
    status, text = with_c("-json", "r.json")
    report = json.loads(Path("r.json").read_text())
    assert status == 1
    assert "The first to differ is layer 15 conv 7 1 x 1 / 1" in text
    assert report["first_departure"]["errors"]["alone"] == pytest.approx(1e-3, rel=0.01)
    assert [check["layer"] for check in report["checks"] if check["errors"].get("alone", 0) > 1e-4] == [15]


@pytest.mark.parametrize(("operation", "column"), [("conv_backward", "delta"), ("conv_gradient", "gradient")])
def test_a_fault_planted_in_backward_is_blamed_on_its_layer(operation, column, with_c, monkeypatch):
    plant(monkeypatch, operation, is_layer_15)
    assert with_c("-train", 1, "-json", "r.json")[0] == 1
    first = json.loads(Path("r.json").read_text())["first_departure"]
    assert (first["table"], first["layer"]) == ("Training in step", 15)
    assert [name for name, error in first["errors"].items() if error > 1e-4] == [column]


def test_a_fault_in_fusing_shows_at_the_heads(with_c, monkeypatch):
    plant(monkeypatch, "conv_forward", lambda *arguments: arguments[-2] is not None)
    status, text = with_c()
    assert status == 1
    assert "layer 13 yolo 4 classes, under Fused inference" in text


def test_a_fault_in_nms_shows_in_the_detections(with_c, monkeypatch):
    monkeypatch.setattr("pydarknet.study.crosscheck.pictures.NMS_THRESH", 0.1)
    status, text = with_c()
    assert status == 1
    assert "from C's heads, under Detections" in text


def test_tied_scores_on_a_flat_picture_pass_and_hide_no_fault_in_decoding(with_c, monkeypatch):
    Image.new("RGB", (40, 30), "grey").save("flat.png")
    Path("net.cfg").write_text(nets.net(12, 8) + nets.conv(5) + nets.head((2, 3, 4)))
    assert with_c("flat.png", "-thresh", 0.1, "-json", "r.json")[0] == 0
    assert row("from C's heads")["verdict"] in ("ok", "known")
    monkeypatch.setattr("pydarknet.detection.find.undo_letterbox", lambda boxes, *_: 1.001 * boxes)
    assert with_c("flat.png", "-thresh", 0.1)[0] == 1


def test_training_on_a_data_set_agrees_and_measures_cs_defect(with_c):
    make_job()
    classes = read_data(DATA).classes
    Path("net.cfg").write_text(
        RESIDUAL.replace("classes=4", f"classes={classes}").replace(
            "filters=27", f"filters={3 * (5 + classes)}"
        )
    )
    assert with_c("-train", 2, "-data", DATA, "-json", "r.json")[0] == 0
    assert row("iteration 2")["verdict"] == "measured"
    assert row("C as shipped")["errors"]["update"] > 0.1


@pytest.mark.parametrize("name", ["dog", "eagle", "giraffe", "horses", "kite", "person", "scream"])
def test_debians_pictures_pass_at_608(name, with_c):
    Path("net.cfg").write_text(nets.net(608, 608) + nets.conv(3, 3, stride=32) + nets.head((3, 4, 5)))
    assert with_c(SAMPLES / f"{name}.jpg", "-json", "r.json")[0] == 0
    assert row("letterboxing")["verdict"] == "ok"


def test_a_fault_in_resizing_is_found(with_c, monkeypatch):
    monkeypatch.setattr("pydarknet.data.images._corner_to_corner", lambda _, n: np.arange(n, dtype="f4"))
    Path("net.cfg").write_text(nets.net(608, 608) + nets.conv(3, 3, stride=32))
    status, text = with_c(SAMPLES / "horses.jpg")
    assert status == 1
    assert "letterboxing, under Preprocessing" in text


def test_a_turned_photograph_with_an_odd_name_passes(with_c):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    with Image.open(SAMPLES / "eagle.jpg") as image:
        image.save("über; a b.jpg", exif=exif)
    assert with_c("über; a b.jpg")[0] == 0


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_cfg_saved_on_windows_passes(encoding, with_c):
    Path("net.cfg").write_text(RESIDUAL, encoding, newline="\r\n")
    assert with_c()[0] == 0


def test_a_line_that_c_misreads_is_reported_in_cs_words(with_c):
    Path("net.cfg").write_text(RESIDUAL.replace("activation=leaky", "activation=leaky # not relu", 1))
    status, text = with_c()
    assert status == 1
    assert "is layer 0 conv" in text
    assert "going with ReLU" in text


def test_cs_strided_1x1_convolution_differs_with_the_reason(with_c):
    Path("net.cfg").write_text(nets.net(8, 6) + nets.conv(3, 3) + nets.conv(5, 1, stride=2))
    status, text = with_c()
    assert status == 1
    assert "ignores stride and padding" in text


def test_a_backbone_is_filled_up_with_random_weights(with_c):
    assert with_c("-save_weights", "all.weights", "-seed", 5)[0] == 0
    assert main(["partial", "net.cfg", "all.weights", "net.conv.5", "5"]) == 0
    status, text = with_c("net.conv.5")
    assert status == 0
    assert "net.conv.5, and the rest random" in text


def test_a_crash_of_c_is_reported(with_c):
    Path("net.cfg").write_text(nets.net(8, 6) + nets.section("maxpool", size=2) + nets.head((0,)))
    status, text = with_c("-train", 1)  # C's max pool writes through a null pointer if it comes first
    assert status == 1
    assert "C darknet crashed (Segmentation fault) during `backward" in text


def test_adam_is_refused_since_cs_cpu_build_ignores_it(with_c):
    Path("net.cfg").write_text(nets.residual_net(0, adam=1))
    status, text = with_c("-train", 1)
    assert status == 1
    assert "ignores adam" in text


def test_a_missing_darknet_gets_the_install_command_and_the_dump_is_still_written(command, monkeypatch):
    monkeypatch.setattr(builds, "FOLDERS", ())
    status, text = command("-dump", "ours.npz")
    assert status == 1
    assert "apt-get install darknet" in text
    assert command("-against", "ours.npz")[0] == 0


def test_a_library_that_is_no_darknet_is_refused(command):
    status, text = command("-lib", np._core._multiarray_umath.__file__)
    assert status == 1
    assert "cannot identify" in text


def test_the_header_of_another_version_is_refused(command, darknet):
    Path("darknet.h").write_text(darknet.header.read_text().replace("int flipped;", "int flipped, added;"))
    status, text = command("-include", ".")
    assert status == 1
    assert "does not describe the structs" in text


@pytest.mark.parametrize(
    ("more", "name", "dialect"),
    [
        ((), "the original, CPU build", "pjreddie-cpu"),
        (("cuda_pull_array",), "the original, GPU build", "pjreddie"),
        (("cuda_pull_array", "cudnnCreate"), "the original, cuDNN build", "pjreddie"),
        (builds.FORK, "the AlexeyAB fork, CPU build", "alexeyab"),
    ],
)
def test_a_build_is_told_by_its_symbols(more, name, dialect):
    build = builds.identify(Path("lib.so"), {*builds.ORIGINAL, *more}.__contains__)
    assert (str(build), build.dialect) == (name, dialect)


@pytest.mark.parametrize("defines", [[], ["GPU"], ["GPU", "CUDNN"]], ids=str)
def test_struct_layouts_are_the_c_compilers(defines, darknet, tmp_path):
    """CUDA's headers are stood in for by their handle and enum types."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler to compare with")
    for name in "cuda_runtime.h", "curand.h", "cublas_v2.h":
        (tmp_path / name).touch()
    handles = (f"typedef struct {k} *cudnn{k}Descriptor_t;" for k in ("Tensor", "Filter", "Convolution"))
    enums = (f"typedef enum {{{k}}} cudnnConvolution{k}Algo_t;" for k in ("Fwd", "BwdData", "BwdFilter"))
    (tmp_path / "cudnn.h").write_text("\n".join([*handles, *enums]))
    ffi = read_header(darknet.header, defines)
    claims = [f"sizeof({kind}) == {ffi.sizeof(kind)}" for kind in ("layer", "network")]
    for kind in "layer", "network":
        claims += [f"offsetof({kind}, {name}) == {field.offset}" for name, field in ffi.typeof(kind).fields]
    source = f'#include <stddef.h>\n#include "{darknet.header}"\n_Static_assert({" && ".join(claims)}, "");'
    flags = ["-fsyntax-only", f"-I{tmp_path}", *(f"-D{name}" for name in defines)]
    subprocess.run(["cc", *flags, "-xc", "-"], input=source, text=True, check=True)


def test_the_fork_is_identified_and_agrees_forward(command, fork):
    status, text = command("-lib", fork.library)
    assert status == 0
    assert "alexeyab (to match the library)" in text


def test_another_port_finds_its_first_wrong_layer(command, dumped):
    assert dumped["layer_0"].shape == (1, 5, 12, 16)
    port = {
        "input": dumped["input"][0],
        "layer_1": dumped["layer_1"].ravel(),
        "layer_4": dumped["layer_4"][0],
    }
    np.savez("port.npz", **port)
    assert command("-against", "port.npz")[0] == 0
    np.savez("port.npz", **port, layer_3=1.001 * dumped["layer_3"])
    status, text = command("-against", "port.npz")
    assert status == 1
    assert "The first to differ is layer 3 conv" in text


def test_nan_differs_and_is_null_in_json(command, dumped):
    np.savez("port.npz", input=dumped["input"], layer_0=np.nan * dumped["layer_0"])
    assert command("-against", "port.npz", "-json", "r.json")[0] == 1
    assert json.loads(Path("r.json").read_text())["first_departure"]["errors"]["alone"] is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layer_0": np.zeros((1, 12, 16, 5), "f4")}, "should be (N, C, H, W) = (1, 5, 12, 16)"),
        ({"layer_99": np.zeros(3)}, "another cfg"),
        ({"conv1": np.zeros(3)}, "named input, layer_0"),
        ({"format_version": 2}, "format version 2"),
    ],
)
def test_a_bad_dump_is_refused(change, message, command, dumped):
    np.savez("port.npz", **dumped | change)
    status, text = command("-against", "port.npz")
    assert status == 1
    assert message in text


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("-json", "net.cfg"), "would replace"),
        (("-dump", "no/such.npz"), "a folder that exists"),
        (("-data", "x.data"), "add -train"),
        (("-against", "net.cfg"), "not an .npz"),
        (("-lib", "absent.so"), "there is no file absent.so"),
    ],
)
def test_a_bad_flag_is_refused_and_nothing_is_lost(words, message, command):
    status, text = command(*words)
    assert status == 1
    assert message in text
    assert Path("net.cfg").read_text() == RESIDUAL


def test_in_ci_a_skip_for_want_of_c_is_a_failure(tmp_path):
    shutil.copy(Path(__file__).parents[2] / "conftest.py", tmp_path)
    (tmp_path / "test_it.py").write_text(
        "import pytest\ndef test_c(): pytest.skip('no libdarknet')\ndef test_gpu(): pytest.skip('no GPU')\n"
    )
    env = os.environ | {"CI": "true", "PYTHONPATH": str(Path(run.__file__).parents[3])}
    done = subprocess.run(
        [sys.executable, "-m", "pytest"], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert "1 failed, 1 skipped" in done.stdout


def test_a_right_port_in_another_dialect_is_told_the_dialect(with_c):
    assert with_c("-dump", "ours.npz")[0] == 0
    np.savez("port.npz", **{key: array for key, array in np.load("ours.npz").items() if key != "dialect"})
    status, text = with_c("-against", "port.npz")
    assert status == 1
    assert "add -dialect pjreddie-cpu" in text
    assert with_c("-against", "port.npz", "-dialect", "pjreddie-cpu")[0] == 0


def test_the_summary_lists_every_layer_that_differs_alone(command, dumped):
    np.savez("port.npz", **dumped | {key: 1.001 * dumped[key] for key in ("layer_13", "layer_20")})
    text = command("-against", "port.npz")[1]
    assert "own inputs: 13, 20." in text
    assert "-dialect" not in text


@pytest.mark.parametrize("flag", ["-json", "-dump", "-save_weights"])
def test_an_output_replaces_only_its_own_earlier_result(flag, with_c):
    assert [with_c(flag, "out")[0] for _ in range(2)] == [0, 0]
    Path("out").write_text("my notes")
    status, text = with_c(flag, "out")
    assert (status, Path("out").read_text()) == (1, "my notes")
    assert f"give {flag} another name" in text
