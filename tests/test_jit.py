"""The compile cache never gives old code and never stops a run."""

import errno
import os
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import numba
import numpy as np
import pytest

from pydarknet import jit
from pydarknet.backends.cpu.kernel import Kernel
from pydarknet.backends.cpu.program import Program, Team

HELPER = """
from typing import NamedTuple
from pydarknet.jit import scalar_out_of_line
GAIN = 2
class Pair(NamedTuple):
    a: int
    b: int
@scalar_out_of_line
def scaled(x, offset=0):
    return GAIN * x + offset
"""
LOSS = """
import own_helper
from own_helper import Pair
from pydarknet.jit import Floats, scalar
@scalar
def write(i: int, pair: Pair, out: Floats) -> None:
    out[i] = own_helper.scaled(pair.a) + 100
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    Team(1).run(np.zeros((0, 3), np.int64), 0)  # the team's own loop comes from the usual cache
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    yield tmp_path / "pydarknet"
    for name in "own_helper", "own_loss":
        sys.modules.pop(name, None)


def load(helper=HELPER, loss=LOSS):
    """Fresh modules that have no file, as a user's loss file is loaded."""
    for name, source in ("own_helper", helper), ("own_loss", loss):
        module = sys.modules[name] = ModuleType(name)
        exec(source, vars(module))
    module.__source__ = loss.encode()
    return module


def run(module):
    """The kernel's result, and whether it came from the cache."""
    kernel, out = Kernel(module.write), np.zeros(1, np.float32)
    Program([kernel(1, (3, 5), out)], Team(1))()
    return out[0], bool(kernel.native.cache_hits)


@pytest.mark.parametrize(
    ("old", "new", "result"),
    [
        ("+ 100", "+ 200", 206),
        ("GAIN = 2", "GAIN = 4", 112),
        ("GAIN * x", "GAIN + x", 105),
        ("offset=0", "offset=1", 107),
        ("a: int\n    b: int", "b: int\n    a: int", 110),
    ],
)
def test_an_edit_to_anything_that_a_kernel_uses_takes_effect(old, new, result):
    edited = HELPER.replace(old, new), LOSS.replace(old, new)
    assert [run(load()), run(load(*edited))] == [(106, False), (result, False)]
    assert [run(load()), run(load(*edited))] == [(106, True), (result, True)]


def test_a_loss_files_source_is_part_of_the_key():
    assert [run(load()), run(load(loss=LOSS + "# edited"))] == [(106, False), (106, False)]


def test_a_constant_changed_in_memory_does_not_spoil_the_cache():
    """Numba keeps the callee that it compiled with the old value."""
    module = load()
    run(module)
    module.own_helper.GAIN = 4
    run(module)
    assert run(load(HELPER.replace("GAIN = 2", "GAIN = 4"))) == (112, False)


SCRIPT = """
import pathlib, numpy, own_loss
from pydarknet.backends.cpu.kernel import Kernel
helper = pathlib.Path("own_helper.py")
helper.write_text(helper.read_text().replace("GAIN = 2", "GAIN = 40"))
kernel, out = Kernel(own_loss.write), numpy.zeros(1, numpy.float32)
words = numpy.array(kernel.words([(3, 5), out]))
kernel.native.ctypes(words.ctypes.data_as(kernel.native.ctypes.argtypes[0]), 0, 0, None)
print(out[0], kernel.native.cache_hits)
"""


def test_a_file_edited_after_its_import_takes_effect_in_the_next_process(tmp_path):
    (tmp_path / "own_helper.py").write_text(HELPER)
    (tmp_path / "own_loss.py").write_text(LOSS)
    environment = os.environ | {
        "NUMBA_CACHE_DIR": str(tmp_path),
        "PYTHONPATH": str(Path(jit.__file__).parents[1]),
    }
    outputs = [
        subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=tmp_path, env=environment, text=True)
        for _ in range(3)
    ]
    assert outputs == ["106.0 0\n", "220.0 0\n", "220.0 1\n"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-100],
        lambda data: data[:999] + bytes([data[999] ^ 1]) + data[1000:],
    ],
    ids=["empty", "cut", "one bit"],
)
def test_a_damaged_file_is_compiled_again_and_replaced(folder, damage):
    run(load())
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [run(load()), run(load())] == [(106, False), (106, True)]


def test_a_folder_that_cannot_be_made_only_costs_the_compilation(folder):
    folder.write_text("a file in the folder's place")
    assert [run(load()), run(load())] == [(106, False), (106, False)]
    assert jit.compiled(lambda x: x + 1)(1) == 2


def test_a_read_only_install_uses_the_next_folder(folder, tmp_path, monkeypatch):
    folder.write_text("a file in the folder's place")
    monkeypatch.setattr(jit, "cache_folders", lambda: [folder, tmp_path / "home"])
    assert [run(load()), run(load())] == [(106, False), (106, True)]


def test_a_full_disk_only_costs_the_compilation(monkeypatch):
    def write_half(path, data, write=Path.write_bytes):
        write(path, data[: len(data) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_half)
    assert [run(load()), run(load())] == [(106, False), (106, False)]


def test_the_cache_keeps_only_the_entries_used_last(folder, monkeypatch):
    monkeypatch.setattr(jit, "CACHE_ENTRIES", 3)
    run(load())
    for edit in range(4):
        run(load(loss=f"{LOSS}# {edit}"))
        assert run(load()) == (106, True)
    assert len(list(folder.iterdir())) == 3


def test_all_of_the_engines_kernels_can_be_cached():
    """Their functions name each other in circles, and no digest may depend on where it enters one."""
    modules = [module for name, module in sys.modules.items() if name.startswith("pydarknet.backends.cpu.")]
    kernels = [value for module in modules for value in vars(module).values() if isinstance(value, Kernel)]
    assert len(kernels) > 15
    assert not any(jit._Digest(kernel.function).changed_in_memory for kernel in kernels)
