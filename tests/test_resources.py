"""Containers' limits, threads that outlive the main one, and forks."""

import gc
import os
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import nets
import pytest

from pydarknet import resources
from pydarknet.network.architecture import Architecture
from pydarknet.resources import ThreadPool, free_memory, usable_cores
from pydarknet.study.crosscheck.samples import lively_parameters

GB = 2**30
V2 = {
    "cpu.max": "200000 100000",
    "memory.max": 4 * GB,
    "memory.current": 3 * GB,
    "memory.stat": f"anon 5\ninactive_file {GB}",
}
V1 = {
    "cpu/cpu.cfs_quota_us": 150000,
    "cpu/cpu.cfs_period_us": 100000,
    "memory/memory.limit_in_bytes": 4 * GB,
    "memory/memory.usage_in_bytes": 3 * GB,
    "memory/memory.stat": f"inactive_file 0\ntotal_inactive_file {GB}",
}
UNLIMITED = V2 | {"cpu.max": "max 100000", "memory.max": "max"}


def under(folder, files):
    return {f"{folder}/{name}": text for name, text in files.items()}


@pytest.mark.parametrize(
    ("own", "files", "cores", "memory"),
    [
        ("0::/", V2, 2, 2),
        ("4:memory:/docker/1f\n2:cpu,cpuacct:/docker/1f\n0::/", V1, 2, 2),
        ("0::/job/step", under("job", V2) | under("job/step", UNLIMITED), 2, 2),
        ("0::/", UNLIMITED, 64, 500),
        ("2:cpu:/", V1 | {"cpu/cpu.cfs_quota_us": -1}, 64, 500),
        (None, {}, 64, 500),
    ],
    ids=["docker", "docker with cgroup v1", "a limit further up", "no limit", "no limit in v1", "not Linux"],
)
def test_a_containers_limits_count_on_a_large_host(own, files, cores, memory, tmp_path, monkeypatch):
    for name, text in (files | ({"own": own} if own else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(resources, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(resources, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "allowed_cores", lambda: set(range(64)))
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=500 * GB))
    assert (usable_cores(), free_memory()) == (cores, memory * GB)


def test_a_pool_gives_results_and_errors_and_ends_its_threads_when_dropped():
    pool = ThreadPool(2, "dropped")
    assert list(pool.map(abs, range(-3, 0))) == [3, 2, 1]
    assert isinstance(pool.submit(int, "x").exception(), ValueError)
    threads = [thread for thread in threading.enumerate() if thread.name == "dropped"]
    del pool
    gc.collect()
    for thread in threads:
        thread.join(30)
    assert [thread.is_alive() for thread in threads] == [False, False]


DETECT = """
import os, signal, sys, threading, numpy, pydarknet
images = list(numpy.random.default_rng(0).integers(0, 255, (3, 300, 400, 3), "u1"))
def load():
    return pydarknet.load_network("net.cfg", "net.weights", device="cpu", threads=3)
def scores(net):
    return [[each.confidence for each in found] for found in net.detect(images, thresh=0.3)]
"""
AFTER_MAIN = """
def work():
    threading.main_thread().join()
    late = scores(load())
    print(late == scores(net) == wanted and any(late))
net = load()
wanted = scores(net)
threading.Thread(target=work).start()
"""
FORK = """
net, done = load(), threading.Event()
def work():
    while not done.is_set():
        scores(net)
thread = threading.Thread(target=work)
thread.start()
statuses = []
for _ in range(6):
    wanted = scores(net)
    if not (child := os.fork()):
        signal.alarm(30)
        same = scores(net) == wanted
        workers = sum(each.name == "pydarknet-cpu" for each in threading.enumerate())
        os._exit(0 if same and workers == 2 else 1)
    statuses.append(os.waitpid(child, 0)[1])
done.set()
print(statuses == [0] * 6 or statuses)
"""


@pytest.mark.parametrize(
    "script",
    [
        pytest.param(AFTER_MAIN, id="in a thread after the main one has returned"),
        pytest.param(
            FORK,
            id="in a child that was forked while a thread detects",
            marks=pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork"),
        ),
    ],
)
def test_detection_works(script, tmp_path):
    (tmp_path / "net.cfg").write_text(
        nets.net(256, 256) + nets.conv(32, 3) + nets.conv(8, 3, stride=64) + nets.head((0,))
    )
    lively_parameters(Architecture(tmp_path / "net.cfg"), 0).save(tmp_path / "net.weights")
    environment = os.environ | {"PYTHONPATH": str(Path(resources.__file__).parents[1])}
    done = subprocess.run(
        [sys.executable, "-c", DETECT + script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (done.stdout, done.returncode) == ("True\n", 0), done.stderr
