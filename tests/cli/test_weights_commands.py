"""`info`, `average` and `ops`."""

from pathlib import Path

import numpy as np
from jobs import CFG

from pydarknet.formats.weights import read_weights, write_weights


def test_ops_counts_two_for_each_multiplication(job, cli):
    products = 8 * 8 * 4 * 27 + 2 * 2 * 8 * 36 + 2 * 2 * 16 * 8
    assert (
        cli("ops", CFG).out
        == f"Floating Point Operations: {2 * products}\nFloating Point Operations: 0.00 Bn\n"
    )


def test_average_is_the_mean_and_never_replaces_a_file(weights, cli):
    header, values = read_weights(weights)
    write_weights("triple.weights", header._replace(seen=99), [3 * values])
    assert cli("average", CFG, "mean.weights", "triple.weights", weights).status == 0
    assert read_weights("mean.weights")[0].seen == 99
    np.testing.assert_allclose(read_weights("mean.weights")[1], 2 * values, rtol=1e-6)

    assert cli("average", CFG, weights, "triple.weights").status == 1
    np.testing.assert_array_equal(read_weights(weights)[1], values)


def test_average_refuses_a_backbone(weights, cli):
    cli("partial", CFG, weights, "tiny.conv.2", 2)
    assert cli("average", CFG, "mean.weights", weights, "tiny.conv.2").status == 1


def test_info_tells_whether_two_files_fit_in_either_order(weights, cli):
    assert "They fit: " in cli("info", CFG, weights).out
    assert cli("info", weights, CFG).out == cli("info", CFG, weights).out
    cli("partial", CFG, weights, "tiny.conv.2", 2)
    assert "as a backbone" in cli("info", CFG, "tiny.conv.2").out
    assert f"{4 * (4 + 27)} parameters, all finite" in cli("info", "tiny.conv.2").out

    Path("cut.weights").write_bytes(Path(weights).read_bytes()[:800])
    result = cli("info", CFG, "cut.weights")
    assert (result.status, "inside layer 2" in result.err) == (1, True)
