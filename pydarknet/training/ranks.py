"""Training in several processes ("ranks") under MPI.

Each rank holds the whole network and takes some of the cfg's subdivisions. Their gradients are
added before the update, so the result is that of one process. Rank 0, the leader, writes the files.

Ranks meet in `_exchange`, where each tells the others either its news or why it has failed. So an
error or a signal in any of them stops all at the same iteration, and the leader can still save.
"""

import os
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pydarknet.backends.cuda import count_gpus
from pydarknet.backends.reference import Array, Ops
from pydarknet.errors import DarknetError, DeviceError, TrainingError, log
from pydarknet.interrupts import Interrupted
from pydarknet.network.settings import Settings
from pydarknet.resources import allowed_cores, usable_cores
from pydarknet.training.heartbeat import heartbeat
from pydarknet.training.step import Diverged

T = TypeVar("T")

SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")  # set by MPICH's, Intel's and Open MPI's mpiexec
INSTALL = 'install the extra ".[mpi]"'


class Ranks:
    """A process that trains alone."""

    index, count = 0, 1

    @property
    def leads(self) -> bool:
        return self.index == 0

    def subdivisions(self, settings: Settings) -> range:
        """This rank's part of every batch."""
        total = settings.subdivisions
        if total < self.count:
            raise settings.section.error(
                f"{self.count} processes cannot share subdivisions={total}; use fewer, or raise subdivisions",
                "subdivisions",
            )
        return range(total * self.index // self.count, total * (self.index + 1) // self.count)

    def place(self, device: str, gpus: Sequence[int], threads: int | None) -> tuple[str, int | None]:
        """This rank's device and number of threads."""
        return f"cuda:{gpus[0]}" if gpus else device, threads

    def gather(self, value: T) -> list[T]:
        """Every rank's value, in their order."""
        return [value]

    def adder(self, ops: Ops) -> Callable[[Sequence[Array]], None] | None:
        """A function that replaces each array with its sum over the ranks, unless there is only one."""
        return None

    def together(self) -> AbstractContextManager[None]:
        """A rank that fails in this block makes the others fail, at their next `gather` or at its end."""
        return nullcontext()

    def updating(self) -> AbstractContextManager[None]:
        """Around an update, when the others wait for sums and cannot be told of a failure."""
        return nullcontext()


ALONE = Ranks()


class _Failure(NamedTuple):
    message: str
    signal: int | None


class MpiRanks(Ranks):
    def __init__(self, mpi: Any) -> None:
        self._mpi, self._world = mpi, mpi.COMM_WORLD
        self.index, self.count = self._world.rank, self._world.size
        self._all_know = False  # of a failure

    def place(self, device: str, gpus: Sequence[int], threads: int | None) -> tuple[str, int | None]:
        """The ranks on one machine take its GPUs in turn, or divide the cores that they share."""
        seats = self.gather((platform.node(), allowed_cores()))
        machine, _ = seat = seats[self.index]
        turn = sum(other == machine for other, _ in seats[: self.index])
        if not gpus and device in ("auto", "cuda"):
            try:
                gpus = range(count_gpus())
            except DeviceError:
                gpus = ()  # opening the device says why, or takes the CPU
        device = f"cuda:{gpus[turn % len(gpus)]}" if gpus else device
        return device, threads or max(usable_cores() // seats.count(seat), 1)

    def gather(self, value: T) -> list[T]:
        values = self._exchange(value)
        for rank, failure in enumerate(values):
            if isinstance(failure, _Failure):
                if failure.signal:
                    raise Interrupted(failure.signal)
                raise TrainingError(f"process {rank} of {self.count}: {failure.message}")
        return values

    def adder(self, ops: Ops) -> Callable[[Sequence[Array]], None]:
        """NCCL if every rank has a GPU to itself, and otherwise MPI, through the host's memory."""
        gpu = getattr(ops, "device", None)
        gpus = self.gather((platform.node(), gpu.address_on_bus) if gpu and gpu.has_nccl() else None)
        if gpu and None not in gpus and len(set(gpus)) == self.count:
            log.info("%d processes share each batch, and add their gradients with NCCL", self.count)
            return gpu.adder(self.index, self.count, self.gather)

        def add_up(arrays: Sequence[Array]) -> None:
            for array in arrays:
                values: np.ndarray = ops.to_host(array)
                self._world.Allreduce(self._mpi.IN_PLACE, values)
                if values is not array:
                    ops.write(array, values)

        log.info("%d processes share each batch, and add their gradients with MPI", self.count)
        return add_up

    @contextmanager
    def together(self) -> Iterator[None]:
        with heartbeat(self._mpi):
            try:
                yield
                self.gather(None)
            except BaseException as error:
                if not self._all_know:
                    message = str(error) if isinstance(error, DarknetError) else repr(error)
                    self._exchange(
                        _Failure(message, error.number if isinstance(error, Interrupted) else None)
                    )
                raise
            finally:
                self._world.Barrier()  # once another rank has ended, mpiexec may kill a leader in mid-save

    @contextmanager
    def updating(self) -> Iterator[None]:
        try:
            yield
        except Diverged:  # every rank finds this, before any adding
            raise
        except BaseException:
            log.exception("process %d of %d failed in an update", self.index, self.count)
            self._world.Abort(1)

    def _exchange(self, value: Any) -> list[Any]:
        values = self._world.allgather(value)
        self._all_know = any(isinstance(other, _Failure) for other in values)
        return values


def launched_count() -> int:
    """How many processes mpiexec has started; 1 without it."""
    return max(int(os.environ.get(name) or 1) for name in SIZE_VARIABLES)


def find_ranks() -> Ranks:
    """MPI is loaded only under mpiexec."""
    if (count := launched_count()) == 1:
        return ALONE
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise TrainingError(f"training under mpiexec needs mpi4py and an MPI ({error}); {INSTALL}") from None
    if MPI.COMM_WORLD.size != count:
        raise TrainingError(
            f"mpiexec started {count} processes, and mpi4py sees {MPI.COMM_WORLD.size}: they belong to "
            f"different MPIs. Use the mpiexec of {MPI.get_vendor()[0]}"
        )
    return MpiRanks(MPI)
