"""NVRTC, which needs no GPU, builds every kernel for the oldest and the newest GPUs that we aim at."""

import ctypes
import re
from functools import cache
from importlib import metadata

import classifiers
import numpy as np
import pytest
import rare_nets
from backends.cuda.devices import IdleDevice
from backends.cuda.nets import HEADS, make_batch, scalar_functions, write_cfg

from pydarknet.activations import Activation
from pydarknet.backends.cuda.launch import kernels_source
from pydarknet.backends.cuda.ops import CudaOps
from pydarknet.backends.cuda.translate import OPTIONS
from pydarknet.data.gpu_augmenter import GpuAugmenter
from pydarknet.data.placement import HsvJitter, Placement, Span
from pydarknet.network.architecture import Architecture
from pydarknet.network.network import Network
from pydarknet.network.parameters import Parameters
from pydarknet.study.crosscheck.samples import random_batches

ARCHITECTURES = ["sm_75", "sm_90"]


@cache
def nvrtc():
    """That of the cuda12 extra if it is installed, and otherwise that of cuda13 or of the tests."""
    found = [
        *metadata.distributions(name="nvidia-cuda-nvrtc-cu12"),
        *metadata.distributions(name="nvidia-cuda-nvrtc"),
    ]
    if not found:
        pytest.skip("building kernels needs `pip install nvidia-cuda-nvrtc`")
    files = found[0].files
    for pattern in "libnvrtc-builtins.so.*", "libnvrtc.so.*":
        library = ctypes.CDLL(str(next(file for file in files if file.match(pattern)).locate()))
    return library


def build(source, architecture):
    """With CuPy's options. Returns the PTX, and the log of the assembler."""
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    words = *OPTIONS, "-ftz=true", "--ptxas-options=-v", f"-arch={architecture}"
    options = [word.encode() for word in words]

    def fetch(what):
        assert getattr(nvrtc(), f"nvrtcGet{what}Size")(program, ctypes.byref(size)) == 0
        buffer = ctypes.create_string_buffer(size.value)
        assert getattr(nvrtc(), f"nvrtcGet{what}")(program, buffer) == 0
        return buffer.raw

    assert (
        nvrtc().nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernels.cu", 0, None, None) == 0
    )
    status = nvrtc().nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
    log = fetch("ProgramLog").decode()
    assert status == 0, log
    cubin = fetch("CUBIN")
    assert all(name.encode() in cubin for name in re.findall(r"^KERNEL (\w+)", source, re.MULTILINE))
    return fetch("PTX").decode(), log


def spilling(log):
    """The kernels that keep registers in memory."""
    return re.findall(r"properties for (\w+)\s.*[1-9]\d* bytes spill", log)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize("narrow", ["false", "true", "is_bfloat16"], ids=["fp32", "bf16", "both"])
@pytest.mark.parametrize(("activation", "kernel"), [(None, "combine"), (Activation.LEAKY, "activate")])
def test_every_kernel_builds_and_moves_whole_packs(activation, kernel, narrow, lanes, architecture):
    ptx, log = build(kernels_source(lanes, narrow, activation), architecture)
    assert not spilling(log)
    body = ptx.split(f".entry {kernel}(")[1].split(".entry")[0]
    assert ("ld.global.v4" in body and "st.global.v4" in body) == (lanes == 4)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("activation", Activation, ids=lambda kind: kind.name)
def test_every_activation_builds(activation, architecture):
    assert ".entry batch_norm_backward(" in build(kernels_source(1, "false", activation), architecture)[0]


@pytest.fixture(scope="module")
def losses(tmp_path_factory):
    device = IdleDevice()
    for head in HEADS:
        architecture = Architecture(write_cfg(tmp_path_factory.mktemp(head), head))
        network = Network(architecture, Parameters(architecture), device=CudaOps(device))
        images, truths = make_batch(0)
        network.forward(images)
        network.accumulate(images, truths)
    for name in "yolov1", "gaussian", "shortcuts":
        network = rare_nets.network(name, tmp_path_factory.mktemp(name), CudaOps(device))
        network.accumulate(*random_batches(network.architecture, 1, 0)[0])
        network.update(0.001)
    images = np.zeros((4, 3, 8, 12), np.float32)
    rare_nets.network("yolo9000", tmp_path_factory.mktemp("tree"), CudaOps(device)).forward(images)
    cfg = tmp_path_factory.mktemp("classifier") / "net.cfg"
    cfg.write_text(classifiers.NETS["crop"])
    network = Network(architecture := Architecture(cfg), Parameters(architecture), device=CudaOps(device))
    network.accumulate(images[:, :, :7, :9], [0] * 4)
    return device.sources


def test_the_nets_of_these_tests_reach_every_function_that_is_given_to_each(losses):
    functions = scalar_functions()
    built = {re.search(r"^KERNEL each.*\{ (\w+)_\d+\(", source, re.MULTILINE)[1] for source in losses}
    assert "forward_yolo_layer" in functions
    assert functions <= built, "add the new head to HEADS in nets.py"


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_loss_builds(losses, architecture):
    for source in losses:
        assert ".entry each(" in build(source, architecture)[0]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_loaders_kernel_builds(architecture):
    device, span = IdleDevice(), Span(0, 2, 0.0, 1.0)
    placement = Placement(np.zeros((2, 2, 3), np.uint8), span, span, HsvJitter(0.0, 1.0, 1.0))
    GpuAugmenter(CudaOps(device)).render(np.zeros((3, 2, 2), np.float32), placement)
    (source,) = device.sources
    assert ".entry each(" in build(source, architecture)[0]
