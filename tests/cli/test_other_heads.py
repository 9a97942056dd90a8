"""YOLOv2's head and the fork's, through the commands."""

import re
from pathlib import Path

import pytest
from jobs import CFG, DATA, FINAL, TINY, TRAIN, edit

from pydarknet.formats.data import read_data, read_list

BODY = TINY[: TINY.index("[yolo]")]
HEADS = {
    "region": ("pjreddie", BODY + "[region]\nanchors=.5,.5, .8,.8\nnum=2\nclasses=3\nsoftmax=1\nrescore=1\n"),
    "yolov4": ("alexeyab", TINY + "iou_loss=ciou\niou_normalizer=.07\niou_thresh=.2\nnms_kind=diounms\n"),
}


@pytest.mark.parametrize("name", HEADS)
def test_a_head_trains_detects_is_measured_and_is_explained(job, cli, name):
    dialect, text = HEADS[name]
    Path(CFG).write_text(text)
    edit(max_batches=60, steps=60, learning_rate=0.01)
    trained = cli(*TRAIN, "-seed", 1)
    losses = [float(loss) for loss in re.findall(r"(?m)^\d+: (\S+),", trained.out)]
    assert sum(losses[-10:]) < sum(losses[:10])

    image = read_list(read_data(DATA).valid)[0]
    for words, expected in [
        (("detector", "test", DATA, CFG, FINAL, image, "-thresh", 0.01), r"\w+: \d+%"),
        (("detector", "map", DATA, CFG, FINAL), "mean average precision"),
        (("explain", DATA, CFG, FINAL, image), "objective"),
    ]:
        result = cli(*words)
        assert result.status == 0
        assert f"Dialect: {dialect}" in result.out + result.err
        assert re.search(expected, result.out)
