"""cuDNN checks a convolution and plans it without a GPU. These tests need the cuda12 or cuda13 extra."""

import json
from functools import cache
from itertools import islice

import pytest
from backends import test_ops
from backends.cuda.devices import IdleDevice

from pydarknet.backends.cuda.ops import CudaOps
from pydarknet.backends.cuda.tuning import CANDIDATES
from pydarknet.backends.geometry import Convolution, Window
from pydarknet.formats.files import BUNDLE
from pydarknet.layers.convolutional import Convolutional
from pydarknet.network.architecture import Architecture

for name in "cupy", "cudnn":
    pytest.importorskip(name, reason="needs the cuda12 or cuda13 extra")

from pydarknet.backends.cuda.convolutions import describe, engines, load_cudnn  # noqa: E402
from pydarknet.backends.cuda.device import WORKSPACES  # noqa: E402

# Descriptions for cuDNN's planning without a device. They are written by us, and not read from devices.
# A later cuDNN may ask for more keys, with the error `!json_object.HasMember(key)`.
H100 = {
    "deviceName": "NVIDIA H100 80GB HBM3",
    "deviceVer": 900,
    "multiProcessorCount": 132,
    "smCountOrigin": 0,
    "totalGlobalMem": 85 * 10**9,
    "l2CacheSize": 50 << 20,
    "smClockRateKHz": 1_980_000,
    "memClockRateKHz": 2_619_000,
    "memoryBusWidth": 5120,
    "maxSharedMemoryPerBlock": 48 << 10,
    "maxSharedMemoryPerBlockOptin": 227 << 10,
    "oversizedSharedMemoryPerBlock": 0,
    "reservedSharedMemoryPerBlock": 1024,
    "maxCtasPerSM": 32,
    "maxThreadsPerSM": 2048,
    "maxThreadsPerBlock": 1024,
    "maxRegistersPerSM": 65536,
    "regsPerBlock": 65536,
    "maxGridSize": [2**31 - 1, 65535, 65535],
    "maxBlockSize": [1024, 1024, 64],
    "warpSize": 32,
    "supportCoopLaunch": 1,
    "isTccDriver": 0,
    "pciDeviceId": 0,
    "cudaDeviceId": 0,
    "driverVer": 13000,
}
T4 = H100 | {
    "deviceName": "Tesla T4",
    "deviceVer": 750,
    "multiProcessorCount": 40,
    "totalGlobalMem": 16 * 10**9,
    "l2CacheSize": 4 << 20,
    "smClockRateKHz": 1_590_000,
    "memClockRateKHz": 5_001_000,
    "memoryBusWidth": 256,
    "maxSharedMemoryPerBlockOptin": 64 << 10,
    "reservedSharedMemoryPerBlock": 0,
    "maxCtasPerSM": 16,
    "maxThreadsPerSM": 1024,
}
GPUS = {"H100": H100, "T4": T4}

ODD_ONES = [
    Convolution(Window(3, 1, 1, 2), 3, 32),
    Convolution(Window(1, 1, 1, 0), 64, 255),
    Convolution(Window(3, 2, 2, 2), 8, 6, groups=2),
    Convolution(Window(5, 1, 1, 4), 24, 24, groups=24),
    Convolution(Window(3, 2, 1, 4, dilation=2), 4, 4),
    Convolution(Window(6, 2, 2, 4), 3, 16),
]


def shapes(precision, conv, n, h, w):
    """Of x, w and y, padded as the backend pads them."""
    filters = CudaOps(IdleDevice(precision)).new_filters(conv, False).shape
    return (n, h, w, filters[3] * conv.groups), filters, (n, *conv.window.output_size(h, w), filters[0])


def plan(gpu, precision, result, window, x, w, y):
    device = load_cudnn().create_device_properties(json.dumps(gpu))
    graph = describe(precision, result, window, x, w, y, device_property=device)
    return engines(graph, precision, gpu["totalGlobalMem"] // WORKSPACES)


@cache
def bundled_convolutions():
    """Each with the height and width of its input."""
    found = set()
    for cfg in BUNDLE.glob("*.cfg"):
        net = Architecture(cfg)
        sizes = [
            *net.shapes(net.settings.width, net.settings.height),
            (net.settings.height, net.settings.width),
        ]
        found |= {(x.conv, *sizes[x.inputs[0]][:2]) for x in net.layers if isinstance(x, Convolutional)}
    return found


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("result", "xwy")
@pytest.mark.parametrize("conv", ODD_ONES)
def test_cudnn_agrees_with_our_shapes_and_no_others(precision, result, conv):
    x, w, (n, h, *rest) = shapes(precision, conv, 2, 13, 10)
    assert any(plan(H100, precision, result, conv.window, x, w, (n, h, *rest)))
    with pytest.raises((RuntimeError, ValueError, load_cudnn().cudnnGraphNotSupportedError)):
        any(plan(H100, precision, result, conv.window, x, w, (n, h + 1, *rest)))


@pytest.mark.parametrize(
    ("gpu", "precision", "images"),
    [("H100", "fp32", 64), ("H100", "tf32", 64), ("H100", "bf16", 64), ("T4", "fp32", 8), ("T4", "tf32", 8)],
)
def test_every_convolution_of_the_bundled_cfgs_has_an_engine(gpu, precision, images):
    assert len(bundled_convolutions()) > 100
    for conv, h, w in bundled_convolutions():
        for result, n in ("y", 1), ("y", images), ("x", images), ("w", images):
            given = result, conv.window, *shapes(precision, conv, n, h, w)
            assert any(plan(GPUS[gpu], precision, *given)), given


@pytest.mark.parametrize(("precision", "expected"), [("fp32", False), ("tf32", True), ("bf16", True)])
def test_tensor_cores_are_used_in_every_precision_but_fp32(precision, expected):
    conv, cudnn = Convolution(Window(3, 1, 1, 2), 128, 256), load_cudnn()
    for result in "xwy":
        found = plan(H100, precision, result, conv.window, *shapes(precision, conv, 64, 52, 52))
        next(found).graph.select_numeric_notes([cudnn.numerical_note.TENSOR_CORE])
        assert any(found) == expected


def test_an_engines_name_finds_it_again():
    """The choice that is kept on disk is a name."""
    conv = Convolution(Window(3, 1, 1, 2), 128, 256)
    for result in "xwy":
        given = H100, "tf32", result, conv.window, *shapes("tf32", conv, 4, 26, 26)
        first, second = ([engine.name for engine in islice(plan(*given), CANDIDATES)] for _ in range(2))
        assert first == second
        assert len(set(first)) > 1


@pytest.mark.parametrize("gpu", GPUS)
def test_every_convolution_in_the_tests_of_operations_has_an_engine(gpu, monkeypatch):
    class Planning(IdleDevice):
        planned = set()  # noqa: RUF012

        def run(self, result, window, x, w, y, workspace):
            self.planned.add((result, window, x.shape, w.shape, y.shape))

    def launch(ops, scenario, seeds, tolerance=None):
        for seed in range(seeds):
            test_ops.Bench(ops, seed).run(scenario)

    monkeypatch.setattr(test_ops, "check", launch)
    ops = CudaOps(Planning())
    test_ops.test_convolution_with_any_window(ops)
    test_ops.test_convolution_in_groups(ops)
    test_ops.test_depthwise_convolution(ops)
    test_ops.test_three_by_three_convolution_with_ragged_tiles(ops)
    assert len(Planning.planned) > 300
    assert [given for given in Planning.planned if not any(plan(GPUS[gpu], "fp32", *given))] == []
