import pytest
from backends.cuda.devices import DEVICES, open_device
from jobs import make_job

from pydarknet.backends import cuda as backend


@pytest.fixture(autouse=True)
def _cache(tmp_path, monkeypatch):
    monkeypatch.setattr("pydarknet.backends.cuda.cache.folder", lambda: tmp_path / "cache")


@pytest.fixture(params=DEVICES)
def cuda(request):
    return open_device(request.param)


@pytest.fixture
def job(cuda, tmp_path, monkeypatch):
    """`device="cuda"` opens the device under test. test_self_check.py has the checks that this leaves out."""
    monkeypatch.chdir(tmp_path)
    make_job()
    monkeypatch.setattr(backend, "open_gpu", lambda *_: cuda.device)
    monkeypatch.setattr("pydarknet.devices.fallback.fastest_correct", lambda *_: cuda)
