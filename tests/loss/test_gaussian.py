"""[Gaussian_yolo]'s loss against numbers recorded from the fork."""

import json
from pathlib import Path

import nets
import numpy as np
import pytest

import pydarknet

RECORDED = dict(np.load(Path(__file__).with_name("recorded") / "fork_gaussian.npz"))
CASES = json.loads(str(RECORDED["options"]))


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize("case", CASES)
def test_outputs_deltas_and_cost_are_the_forks(case, device, tmp_path):
    slots = {"mask": "0,1,2", "num": 4, "anchors": "3,4,8,6,12,15,26,20", "classes": 3, "ignore_thresh": 0.3}
    head = nets.section("Gaussian_yolo", **slots, **CASES[case])
    (tmp_path / "net.cfg").write_text(nets.net(32, 24, channels=36) + "[maxpool]\nsize=1\nstride=8\n" + head)
    images = RECORDED["logits"].repeat(8, 2).repeat(8, 3)
    (loss,) = pydarknet.load_network(tmp_path / "net.cfg", device=device).loss(images, RECORDED["truths"])
    assert loss.stats.count >= 10
    np.testing.assert_allclose(loss.output, RECORDED[f"{case}.output"], atol=1e-6)
    np.testing.assert_allclose(loss.delta, RECORDED[f"{case}.delta"], rtol=1e-4, atol=1e-5)
    assert loss.cost == pytest.approx(RECORDED[f"{case}.cost"], rel=1e-5)
