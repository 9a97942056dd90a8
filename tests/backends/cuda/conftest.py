import pytest
from backends.cuda.devices import DEVICES, open_device
from jobs import make_job

from pydarknet.network import network


@pytest.fixture(params=DEVICES)
def cuda(request):
    return open_device(request.param)


@pytest.fixture
def job(cuda, tmp_path, monkeypatch):
    """`device="cuda"` opens the card under test."""
    monkeypatch.chdir(tmp_path)
    make_job()
    open_backend = network.open_backend
    monkeypatch.setattr(
        network, "open_backend", lambda device, *rest: cuda if device == "cuda" else open_backend(device)
    )
