import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import pydarknet
from pydarknet import backends
from pydarknet.backends import open_backend
from pydarknet.backends.cpu import CpuOps
from pydarknet.devices import open_device
from pydarknet.errors import DeviceError


@pytest.fixture
def no_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)


@pytest.mark.parametrize("device", ["cuda", "cuda:1"])
def test_a_gpu_that_is_asked_for_never_becomes_the_cpu(device, no_cupy):
    with pytest.raises(DeviceError, match=r"needs CuPy.*cuda13"):
        open_device(device)


def test_auto_says_why_it_passes_over_a_gpu_that_does_not_work(no_cupy, monkeypatch, caplog):
    monkeypatch.setattr(backends, "find_spec", lambda name: True)
    assert isinstance(open_device("auto"), CpuOps)
    assert "using the CPU" in caplog.text


def test_auto_loads_no_gpu_code_without_cupy():
    script = (
        "import sys; sys.modules['cupy'] = None; from pydarknet.devices import open_device;"
        "open_device('auto'); assert 'pydarknet.backends.cuda' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(pydarknet.__file__).parents[1])


@pytest.mark.parametrize("device", ["gpu", "cuda:", "cuda:-1", "cuda:one", "cuda:0,1"])
def test_a_misspelt_device_is_refused(device):
    with pytest.raises(DeviceError, match="there is no device"):
        open_device(device)


def test_a_precision_that_is_not_built_is_refused_by_name():
    with pytest.raises(DeviceError, match="no precision 'fp16'; choose from fp32, tf32, bf16"):
        open_device("cpu", precision="fp16")


def test_no_gpu_can_be_had_without_the_self_check():
    with pytest.raises(DeviceError, match="open_device"):
        open_backend("cuda")


def test_an_old_cupy_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(__version__="13.6.0"))
    with pytest.raises(DeviceError, match=r"CuPy 14\.2 or later, not 13\.6\.0"):
        open_device("cuda")
