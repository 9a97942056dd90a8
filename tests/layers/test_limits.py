import pytest
from jobs import TINY

from pydarknet import CfgError
from pydarknet.network.architecture import Architecture


def test_more_classes_than_a_data_file_may_have_are_refused(tmp_path):
    text = TINY.replace("classes=3", "classes=100001").replace("filters=16", "filters=200012")
    (tmp_path / "net.cfg").write_text(text)
    with pytest.raises(CfgError, match="classes=100001 is too large; the most is 100000"):
        Architecture(tmp_path / "net.cfg")
