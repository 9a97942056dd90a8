import pytest
from jobs import TINY

from pydarknet import CfgError, activations, load_network
from pydarknet.activations import Activation, has_formulas


def test_every_activation_has_a_value_and_a_derivative():
    assert all(map(has_formulas, Activation))
    assert not has_formulas(len(Activation) + 1)


def test_a_cfg_cannot_use_an_activation_whose_formula_was_forgotten(tmp_path, monkeypatch):
    monkeypatch.setattr(activations, "_derivative_of_others", lambda kind, x: float("nan"))
    (tmp_path / "net.cfg").write_text(TINY.replace("leaky", "elu"))
    with pytest.raises(CfgError, match="ELU lacks its value or its derivative"):
        load_network(tmp_path / "net.cfg", device="reference")
