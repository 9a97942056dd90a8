"""The heads of YOLOv1, YOLOv2 and the fork, through the commands."""

import re
from pathlib import Path

import pytest
from jobs import CFG, DATA, FINAL, TINY, TRAIN, edit

from pydarknet.formats.data import read_data, read_list

BODY = TINY[: TINY.index("[yolo]")]
HEADS = {
    "region": ("pjreddie", BODY + "[region]\nanchors=.5,.5, .8,.8\nnum=2\nclasses=3\nsoftmax=1\nrescore=1\n"),
    "yolov4": ("alexeyab", TINY + "iou_loss=ciou\niou_normalizer=.07\niou_thresh=.2\nnms_kind=diounms\n"),
    "gaussian": ("alexeyab", TINY.replace("[yolo]", "[Gaussian_yolo]").replace("filters=16", "filters=24")),
    "yolov1": (
        "pjreddie",
        BODY + "[local]\nfilters=4\nactivation=leaky\n[connected]\noutput=52\nactivation=linear\n"
        "[detection]\nclasses=3\nside=2\nnum=2\nsqrt=1\nrescore=1\nnoobject_scale=.5\n",
    ),
}


@pytest.mark.parametrize("name", HEADS)
def test_a_head_trains_detects_is_measured_and_is_explained(job, cli, name):
    dialect, text = HEADS[name]
    Path(CFG).write_text(text)
    edit(max_batches=60, steps=60, learning_rate=0.01)
    trained = cli(*TRAIN, "-seed", 1)
    losses = [float(loss) for loss in re.findall(r"(?m)^ ?\d+: (\S+),", trained.out)]
    assert sum(losses[-10:]) < sum(losses[:10])

    image = read_list(read_data(DATA).valid)[0]
    for words, expected in [
        (("detector", "test", DATA, CFG, FINAL, image, "-thresh", 0.01), r"\w+: \d+%"),
        (("detector", "map", DATA, CFG, FINAL), "mean average precision"),
        (("detector", "recall", DATA, CFG, FINAL), "Recall"),
        (("info", CFG), "3 classes"),
        (("explain", DATA, CFG, FINAL, image), "keeps no record" if name == "gaussian" else "objective"),
    ]:
        result = cli(*words)
        assert result.status == (expected == "keeps no record")
        assert f"ialect: {dialect}" in result.out + result.err
        assert re.search(expected, result.err if result.status else result.out)
