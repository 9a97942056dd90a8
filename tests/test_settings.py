import pytest
from jobs import TINY

from pydarknet.errors import CfgError
from pydarknet.network.architecture import Architecture


def settings(tmp_path, line):
    (tmp_path / "net.cfg").write_text(TINY.replace("[net]", f"[net]\n{line}"))
    return Architecture(tmp_path / "net.cfg").settings


@pytest.mark.parametrize(
    ("line", "window"), [("", None), ("window=64", (64, 64)), ("window=64, 32", (64, 32))]
)
def test_a_window_has_one_side_or_two(tmp_path, line, window):
    assert settings(tmp_path, line).window == window


@pytest.mark.parametrize("value", ["0", "64,-1", "1,2,3", "1.5"])
def test_any_other_window_is_refused(tmp_path, value):
    with pytest.raises(CfgError, match="window"):
        settings(tmp_path, f"window={value}")
