"""A classifier's layers against C, forward and backward."""

import numpy as np
import pytest
from classifiers import NETS

from pydarknet.study.crosscheck.report import relative_error


@pytest.mark.parametrize("name", NETS)
def test_inference_is_cs(name, make_case, darknet):
    case = make_case(NETS[name])
    images = np.random.default_rng(0).random((1, 3, 7, 9), np.float32)
    case.load_in(darknet)
    theirs, network = darknet.c.predict(images), case.inference_network(keep=True)
    network.forward(images)
    for layer in network.layers:
        if layer.name != "cost":  # without truths, C's writes nothing
            assert relative_error(layer.output, theirs[layer.index]) < 1e-5
