import pytest
from jobs import TINY

from pydarknet import CfgError, DarknetError, dialect
from pydarknet.formats.weights import Header, read_weights, write_weights
from pydarknet.layers.yolo import Yolo
from pydarknet.layers.yolov5 import YoloV5
from pydarknet.network.architecture import Architecture
from pydarknet.network.parameters import Parameters


def written(tmp_path, text):
    (tmp_path / "net.cfg").write_text(text)
    return tmp_path / "net.cfg"


def test_yolov5s_loss_brings_its_dialect_and_names_the_line(tmp_path):
    architecture = Architecture(written(tmp_path, TINY + "loss = YOLOv5\n"))
    assert (architecture.dialect.name, type(architecture.heads[0])) == ("yolov5", YoloV5)
    assert f"net.cfg:{TINY.count(chr(10)) + 1} [yolo]" in architecture.dialect_reason
    norm = architecture.dialect.batch_norm
    assert (norm.inside, norm.rolling_rate, architecture.dialect.letterbox) == (1e-3, 0.03, True)


def test_asking_for_a_dialect_does_not_switch_yolov5s_loss_on_or_off(tmp_path):
    assert type(Architecture(written(tmp_path, TINY), "yolov5").heads[0]) is Yolo
    assert type(Architecture(written(tmp_path, TINY + "loss=yolov5"), "pjreddie").heads[0]) is YoloV5


def test_a_head_left_without_the_others_loss_is_refused(tmp_path):
    second = "loss=yolov5\n[route]\nlayers=-2\n" + TINY[TINY.index("[yolo]") :]
    with pytest.raises(CfgError, match="same `loss=` in every"):
        Architecture(written(tmp_path, TINY + second))


@pytest.mark.parametrize(
    ("option", "upto", "chosen"),
    [("", None, "alexeyab"), ("", 1, "pjreddie"), ("loss=yolov5", None, "yolov5")],
    ids=["complete weights decide", "a backbone does not", "the cfg comes first"],
)
def test_the_header_of_the_weights(tmp_path, option, upto, chosen):
    cfg, weights = written(tmp_path, TINY + option), tmp_path / "net.weights"
    Parameters(Architecture(cfg)).save(weights, upto)
    write_weights(weights, Header((0, 2, 5), 0), [read_weights(weights)[1]])
    architecture = Architecture(cfg, weights=weights)
    assert architecture.dialect.name == chosen
    assert architecture.layers[0].norm == architecture.dialect.batch_norm


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("hue=.1", "mosaic=0"),
        ("policy=steps", "policy=sgdr"),
        ("activation=leaky", "activation = Mish"),
        ("pad=1", "stride_x=4"),
        ("probability=.1", "stopbackward=800"),
        ("random=0", "random=1.5"),
        ("random=0", "nms_kind=greedynms"),
        ("random=0", "iou_normalizer=1"),
    ],
)
def test_what_only_the_fork_reads_brings_its_dialect_and_names_the_line(tmp_path, old, new):
    architecture = Architecture(written(tmp_path, TINY.replace(old, new, 1)))
    assert architecture.dialect == dialect.ALEXEYAB
    assert f"net.cfg:{TINY[: TINY.index(old)].count(chr(10)) + 1} " in architecture.dialect_reason


@pytest.mark.parametrize("line", ["groups=1", "stopbackward=1", "angle=0"])
def test_what_both_read_does_not(tmp_path, line):
    text = TINY.replace("pad=1", f"pad=1\n{line}").replace("random=0", "random=1.0")
    assert Architecture(written(tmp_path, text)).dialect == dialect.PJREDDIE


def test_the_fork_letterboxes_only_if_the_cfg_says_so(tmp_path):
    cfgs = (written(tmp_path, TINY.replace("hue=.1", f"letter_box={flag}")) for flag in (0, 1))
    assert [Architecture(cfg).dialect.letterbox for cfg in cfgs] == [False, True]


def test_weights_saved_in_the_forks_dialect_bring_it_back(tmp_path):
    cfg, weights = written(tmp_path, TINY), tmp_path / "net.weights"
    Parameters(Architecture(cfg, "alexeyab")).save(weights)
    assert read_weights(weights)[0].version == (0, 2, 5)
    assert Architecture(cfg, weights=weights).dialect == dialect.ALEXEYAB


def with_lines(tmp_path, *lines):
    return written(tmp_path, TINY.replace("[net]", "\n".join(["[net]", *lines])))


@pytest.mark.parametrize(
    ("variable", "lines", "asked", "resumed", "chosen"),
    [
        ("alexeyab", [], "auto", None, "alexeyab"),
        ("pjreddie", ["mosaic=1"], "auto", None, "alexeyab"),
        ("alexeyab", [], "auto", "pjreddie", "pjreddie"),
        ("alexeyab", ["dialect=pjreddie", "flip=0"], "auto", "alexeyab", "pjreddie"),
        ("alexeyab", ["dialect = PJReddie"], "pjreddie-cpu", None, "pjreddie-cpu"),
    ],
)
def test_what_wins(tmp_path, monkeypatch, caplog, variable, lines, asked, resumed, chosen):
    monkeypatch.setenv("PYDARKNET_DIALECT", variable)
    assert Architecture(with_lines(tmp_path, *lines), asked, resumed=resumed).dialect.name == chosen
    assert "unknown key" not in caplog.text


def test_a_wrong_name_is_refused_with_its_place(tmp_path, monkeypatch):
    with pytest.raises(CfgError, match=r"net.cfg:2 .* \(did you mean alexeyab"):
        Architecture(with_lines(tmp_path, "dialect=alexey"))
    monkeypatch.setenv("PYDARKNET_DIALECT", "fork")
    with pytest.raises(DarknetError, match="PYDARKNET_DIALECT: there is no dialect 'fork'"):
        Architecture(with_lines(tmp_path))


@pytest.mark.parametrize(
    ("lines", "saved_by", "warns"),
    [
        (["flip=0"], None, True),
        (["flip=0"], "alexeyab", False),
        (["flip=0", "mosaic=0"], None, False),
        (["flip=0", "mosaic=0"], "pjreddie", True),
        (["flip=0", "dialect=alexeyab"], "pjreddie", False),
    ],
)
def test_a_guess_that_rests_on_little_says_what_else_changes(tmp_path, caplog, lines, saved_by, warns):
    cfg, weights = with_lines(tmp_path, *lines), saved_by and tmp_path / "net.weights"
    if weights:
        Parameters(Architecture(cfg, saved_by)).save(weights)
    assert Architecture(cfg, weights=weights).dialect == dialect.ALEXEYAB
    parts = "flip=0", "the loss of yolov4", "stretched", "0.25 instead of 0.5", "add dialect=pjreddie"
    assert [all(part in message for part in parts) for message in caplog.messages] == [True] * warns


def test_the_flip_of_a_crop_layer_is_the_originals(tmp_path):
    cfg = tmp_path / "net.cfg"
    cfg.write_text(
        "[net]\nwidth=8\nheight=8\nchannels=3\n[crop]\ncrop_width=4\ncrop_height=4\nflip=1\n[softmax]"
    )
    assert Architecture(cfg).dialect == dialect.PJREDDIE
