"""How ranks open GPUs and start NCCL. Threads stand in for MPI's processes, and mocks for GPUs and NCCL."""

import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from backends.cuda.devices import IdleDevice

from pydarknet import backends
from pydarknet.backends import cuda
from pydarknet.backends.cuda.ops import CudaOps
from pydarknet.cli import mpiexec
from pydarknet.devices import fallback
from pydarknet.errors import DeviceError
from pydarknet.training import ranks


def in_two_ranks(work):
    barrier, posted = threading.Barrier(2, timeout=60), [None, None]

    def run(rank):
        def allgather(value):
            posted[rank] = value
            barrier.wait()
            values = list(posted)
            barrier.wait()
            return values

        return work(
            ranks.MpiRanks(
                SimpleNamespace(COMM_WORLD=SimpleNamespace(rank=rank, size=2, allgather=allgather))
            )
        )

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(run, range(2)))


def gpu(index):
    device = IdleDevice()
    device.index = device.address_on_bus = index
    device.memory = 1000
    return device


def open_devices(monkeypatch, count, device, broken=None):
    def checked(device, to_train):
        if device.index == broken:
            raise DeviceError("it fails the self-check")
        return CudaOps(device)

    monkeypatch.setattr(backends, "find_spec", lambda name: True)
    monkeypatch.setattr(cuda, "count_gpus", lambda: count)
    monkeypatch.setattr(cuda, "open_gpu", lambda index, precision: gpu(index))
    monkeypatch.setattr(fallback, "fastest_correct", checked)
    return in_two_ranks(lambda rank: rank.open_device(device, (), 1, "fp32", None))


@pytest.mark.parametrize(("count", "expected"), [(2, [(0, 1000), (1, 1000)]), (1, [(0, 500), (0, 500)])])
def test_ranks_take_gpus_in_turn_and_divide_one_that_they_share(monkeypatch, count, expected):
    assert [
        (ops.device.index, ops.free_bytes()) for ops in open_devices(monkeypatch, count, "cuda")
    ] == expected


def test_with_auto_a_rank_whose_gpu_fails_takes_the_cpu(monkeypatch, caplog):
    assert [ops.on_host for ops in open_devices(monkeypatch, 2, "auto", broken=1)] == [False, True]
    assert "using the CPU" in caplog.text


@pytest.mark.parametrize(
    ("fault", "warning"),
    [(None, ""), ("start", "process 0: TimeoutError"), ("sum", "process 1: RuntimeError")],
)
def test_if_nccl_fails_in_one_rank_all_take_mpi(monkeypatch, caplog, fault, warning):
    released = threading.Event()

    def adder(rank):
        def add_with_nccl(arrays):
            arrays[0][...] = 1 + 2 + (fault == "sum" and rank.index == 1)

        def start(*_):
            if fault == "start":
                if rank.index == 1:
                    raise RuntimeError("NCCL_ERROR_SYSTEM_ERROR")
                released.wait()
            return add_with_nccl

        device = gpu(rank.index)
        device.has_nccl, device.nccl_id, device.nccl_adder = lambda: True, lambda: 7, start
        return rank.adder(CudaOps(device)) is add_with_nccl

    if fault == "start":
        monkeypatch.setattr(ranks, "NCCL_SECONDS", 1)
    assert in_two_ranks(adder) == [fault is None] * 2
    released.set()
    assert warning in caplog.text


def test_on_windows_gpus_waits_for_mpiexec_and_says_where_an_mpi_comes_from(monkeypatch):
    def run(line, env):
        assert line[:3] == ["mpiexec.exe", "-n", "2"]
        assert "FI_TCP_IFACE" not in env
        return SimpleNamespace(returncode=7)

    monkeypatch.setattr(cuda, "count_gpus", lambda: 2)
    for module in mpiexec, ranks:
        monkeypatch.setattr(module, "sys", SimpleNamespace(**vars(sys) | {"platform": "win32"}))
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(subprocess, "run", run)
    monkeypatch.setattr(mpiexec.shutil, "which", lambda *_, **__: "mpiexec.exe")
    with pytest.raises(SystemExit, match="7"):
        mpiexec.become([0, 1], [])
    monkeypatch.setattr(mpiexec.shutil, "which", lambda *_, **__: None)
    with pytest.raises(DeviceError, match="Microsoft MPI"):
        mpiexec.become([0, 1], [])
