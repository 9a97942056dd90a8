import shutil
import subprocess
import sys
from pathlib import Path

import pydarknet

SCRIPT = """
import pathlib, numpy, heads
net, images = heads.bare_head(pathlib.Path("head.cfg"), numpy.zeros((1, 1, 1, 1, 6)), 1, [(1, 1)], "cpu")
print(net.loss(images, [[(0, 0.75, 0.5, 1, 1)]])[0].delta.flat[0])
"""


def test_an_edit_to_the_loss_takes_effect_on_the_cpu_despite_the_cache(tmp_path):
    """The copy brings Numba's cache along, so little but the loss is compiled."""
    shutil.copytree(Path(pydarknet.__file__).parent, tmp_path / "pydarknet")
    shutil.copy(Path(__file__).parents[1] / "heads.py", tmp_path)

    def delta_x():
        return float(subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=tmp_path))

    assert delta_x() == (2 - 1 * 1) * (0.75 - 0.5)
    loss = tmp_path / "pydarknet/loss/yolo.py"
    loss.write_bytes(loss.read_bytes().replace(b"scale = 2 - ", b"scale = 11 - "))
    assert delta_x() == (11 - 1 * 1) * (0.75 - 0.5)
