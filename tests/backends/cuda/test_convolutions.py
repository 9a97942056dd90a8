"""cuDNN checks a convolution's description without a GPU. These tests need the cuda12 or cuda13 extra."""

import pytest

from pydarknet.backends.geometry import Convolution, Window

for name in "cupy", "cudnn":
    pytest.importorskip(name, reason="needs the cuda12 or cuda13 extra")

from pydarknet.backends.cuda.convolutions import describe, load_cudnn  # noqa: E402


def accept(precision, result, conv, extra_rows=0):
    filters, channels, size, _ = conv.weight_shape
    h, w = conv.window.output_size(13, 10)
    shapes = (2, 13, 10, conv.channels), (filters, size, size, channels), (2, h + extra_rows, w, filters)
    describe(load_cudnn(), precision, result, conv.window, *shapes, handle=0).build_operation_graph()


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("result", "xwy")
@pytest.mark.parametrize(
    "conv",
    [
        Convolution(Window(3, 1, 1, 2), 3, 32),
        Convolution(Window(1, 1, 1, 0), 64, 255),
        Convolution(Window(3, 2, 2, 2), 8, 6, groups=2),
        Convolution(Window(5, 1, 1, 4), 24, 24, groups=24),
        Convolution(Window(3, 2, 1, 4, dilation=2), 4, 4),
        Convolution(Window(6, 2, 2, 4), 3, 16),
    ],
)
def test_cudnn_agrees_with_our_shapes_and_no_others(precision, result, conv):
    accept(precision, result, conv)
    with pytest.raises((RuntimeError, ValueError, load_cudnn().cudnnGraphNotSupportedError)):
        accept(precision, result, conv, extra_rows=1)
