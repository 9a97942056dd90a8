"""One source serves every vector width."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the other targets are imitated on x86-64")
@pytest.mark.parametrize("target", ["AVX-512", "NEON"])
def test_the_engine_is_right_in_the_targets_shapes_and_assembles_for_it(target, tmp_path):
    command = [sys.executable, Path(__file__).with_name("other_target.py"), target]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    fused = dict(re.findall(r"assembled pydarknet.backends.cpu.(\S+) (\d+)", result.stdout))
    assert int(fused["tile"]) >= 6 * 4
    assert int(fused["winograd.backward._gradient"]) >= 6 * 4
