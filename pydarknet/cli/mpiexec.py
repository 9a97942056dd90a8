"""`-gpus 0,1`: run the command again under mpiexec, with a process for each GPU."""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from typing import NoReturn

from pydarknet.errors import DeviceError

STARTED_BY = "PYDARKNET_MPIEXEC"

# For MPICH and NCCL: stay on this machine, even inside a cluster's job, and off its network.
ONE_MACHINE = {
    "HYDRA_LAUNCHER": "fork",
    "HYDRA_RMK": "user",
    "HYDRA_IFACE": "lo",
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": "lo",
    "UCX_TLS": "self,sm",
    "NCCL_SOCKET_IFNAME": "lo",
}


class GpuList(tuple[int, ...]):
    """Prints as it is typed."""

    def __str__(self) -> str:
        return ",".join(map(str, self))


def gpu_list(text: str) -> GpuList:
    words = [word.strip() for word in text.split(",")]
    if not all(map(str.isdecimal, words)) or len(set(map(int, words))) < len(words):
        raise argparse.ArgumentTypeError(f"expected different GPU numbers, such as 0,1,2,3, got {text}")
    return GpuList(map(int, words))


def command(processes: int, words: Sequence[str]) -> list[str]:
    """The mpi extra puts its mpiexec beside Python, which need not be on the PATH."""
    from pydarknet.training.ranks import install_mpi

    launcher = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")
    if launcher is None:
        raise DeviceError(f"several GPUs need mpiexec; {install_mpi()}")
    return [launcher, "-n", str(processes), sys.executable, "-m", "pydarknet", *words]


def become(gpus: Sequence[int], words: Sequence[str]) -> NoReturn:
    """Replace this process, so that signals reach mpiexec, which passes them on. Windows waits for it."""
    from pydarknet.backends.cuda import require_gpu

    if os.environ.get(STARTED_BY):  # without this, each process would start all the others again
        raise DeviceError(f"{os.environ[STARTED_BY]} did not start an MPI job; use MPICH's or Open MPI's")
    require_gpu(max(gpus))
    line = command(len(gpus), words)
    if sys.platform == "win32":  # its exec returns to the prompt at once, and it has no interface named lo
        signal.signal(signal.SIGINT, lambda *_: None)  # the console sends Ctrl-C to mpiexec too
        sys.exit(subprocess.run(line, env={**os.environ, STARTED_BY: line[0]}).returncode)
    os.execve(line[0], line, {**ONE_MACHINE, **os.environ, STARTED_BY: line[0]})
