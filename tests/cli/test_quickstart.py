import re
from pathlib import Path

from pydarknet.data.images import read_image


def test_quickstart_learns_and_leaves_an_existing_folder_alone(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("quickstart").mkdir()
    result = cli("quickstart")
    assert result.status == 0
    assert "$ pydarknet detector train quickstart-2/shapes.data quickstart-2/shapes.cfg" in result.out
    assert float(re.search(r"mAP@0.50\) = ([\d.]+)", result.out)[1]) >= 0.8
    assert read_image("quickstart-2/predictions.png").shape == (2 * 196, 4 * 196, 3)
    assert not list(Path("quickstart").iterdir())
