import json
from pathlib import Path

import numpy as np
import pytest
from jobs import TINY

from pydarknet.cli import main
from pydarknet.data.images import write_image

# 64×64 pixels. Head 0 has 4×4 cells and anchors 2 and 3; head 1 has 8×8 cells and anchors 0 and 1.
BODY = TINY[: TINY.index("[yolo]")].replace("=32", "=64")
HEAD = "[yolo]\nmask={}\nanchors=8,8, 12,12, 24,24, 40,40\nclasses=3\nnum=4\nignore_thresh=.3\n"
CFG = f"{BODY}{HEAD.format('2,3')}[route]\nlayers=-2\n[upsample]\n{HEAD.format('0,1')}"

# On an image of 128×64, which is letterboxed to 64×32. The first two land in one slot.
LABELS = """\
0 0.30 0.60 0.375 0.75
1 0.35 0.65 0.375 0.70
2 0.80 0.30 0.125 0.25
"""


@pytest.fixture
def explain(tmp_path, monkeypatch, capsys):
    """Runs the command in a folder with a job of one image. Gives the JSON, with `out` and `err`."""
    monkeypatch.chdir(tmp_path)
    Path("net.cfg").write_text(CFG)
    Path("job.data").write_text("classes=3\nnames=job.names\n")
    Path("job.names").write_text("cat\ndog\nmouse\n")
    Path("one.txt").write_text(LABELS)
    write_image("one.png", np.random.default_rng(0).integers(0, 256, (64, 128, 3), np.uint8))

    def run(*flags, weights=(), image="one.png", status=0):
        words = ["job.data", "net.cfg", *weights, image, "-json", "out.json", "-device", "reference", *flags]
        capsys.readouterr()
        returned = main(["explain", *map(str, words)])
        out, err = capsys.readouterr()
        assert returned == status, err
        return {"out": out, "err": err} | ({} if status else json.loads(Path("out.json").read_text()))

    return run
