"""Training in several processes ("ranks") under MPI.

Each rank holds the whole network and takes some of the cfg's subdivisions. Their gradients are
added before the update, so the result is that of one process. Rank 0 (the leader) writes the files.

Ranks meet in `_exchange`, where each tells the others either its news or why it has failed. So an
error or a signal in any of them stops all at the same iteration, and the leader can still save.
"""

import os
import platform
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

import numpy as np

from pydarknet.backends import cuda
from pydarknet.backends.reference import Array, Ops
from pydarknet.devices import open_device
from pydarknet.errors import DarknetError, DeviceError, TrainingError, log
from pydarknet.interrupts import Interrupted
from pydarknet.network.parameters import Parameters
from pydarknet.network.settings import Settings
from pydarknet.resources import allowed_cores, usable_cores
from pydarknet.shell import install_command
from pydarknet.training.heartbeat import abort, heartbeat
from pydarknet.training.step import Diverged

if TYPE_CHECKING:
    from pydarknet.backends.cuda.arrays import CupyOps

T = TypeVar("T")

SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")  # set by MPICH's, Intel's and Open MPI's mpiexec
NCCL_SECONDS = 120  # for each step of its start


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

    def open_device(
        self, device: str, gpus: Sequence[int], threads: int | None, precision: str, parameters: Parameters
    ) -> Ops:
        """This rank's backend, to train these parameters."""
        return open_device(f"cuda:{gpus[0]}" if gpus else device, threads, precision, to_train=parameters)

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


class _NcclFailed(Exception):
    pass


class MpiRanks(Ranks):
    def __init__(self, mpi: Any) -> None:
        self._mpi, self._world = mpi, mpi.COMM_WORLD
        self.index, self.count = self._world.rank, self._world.size
        self._all_know = False  # of a failure

    def open_device(
        self, device: str, gpus: Sequence[int], threads: int | None, precision: str, parameters: Parameters
    ) -> Ops:
        """The ranks on one machine take its GPUs in turn, and divide the cores and GPUs that they share."""
        places = self.gather((platform.node(), allowed_cores()))
        machine, _ = place = places[self.index]
        turn = sum(other == machine for other, _ in places[: self.index])
        threads = threads or max(usable_cores() // places.count(place), 1)
        if gpus:
            device = f"cuda:{gpus[turn % len(gpus)]}"
        default_gpu = 0
        if device in ("auto", "cuda"):
            with suppress(DeviceError):  # opening the device says why, or takes the CPU
                default_gpu = turn % cuda.count_gpus()
        ops = open_device(device, threads, precision, to_train=parameters, default_gpu=default_gpu)

        gpu = _gpu_of(ops)
        mine = gpu and (machine, gpu.device.address_on_bus)
        if gpu:
            gpu.free_bytes()  # which gives back the memory of the checks
        sharing = self.gather(mine).count(mine)
        if gpu and sharing > 1:
            gpu.share_memory(sharing)
        self.gather(None)  # no rank allocates until all have measured
        return ops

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
        gpu = _gpu_of(ops)
        gpus = self.gather(
            (platform.node(), gpu.device.address_on_bus) if gpu and gpu.device.has_nccl() else None
        )
        if gpu and None not in gpus and len(set(gpus)) == self.count:
            try:
                with_nccl = self._nccl_adder(gpu)
                log.info("%d processes share each batch, and add their gradients with NCCL", self.count)
                return with_nccl
            except _NcclFailed as failure:
                log.warning("NCCL cannot be used, so MPI takes its place, which is slower: %s", failure)

        def add_up(arrays: Sequence[Array]) -> None:
            for array in arrays:
                values: np.ndarray = ops.to_host(array)
                self._world.Allreduce(self._mpi.IN_PLACE, values)
                if values is not array:
                    ops.write(array, values)

        log.info("%d processes share each batch, and add their gradients with MPI", self.count)
        return add_up

    def _nccl_adder(self, gpu: "CupyOps") -> Callable[[Sequence[Array]], None]:
        """Every rank returns one that has added a test array rightly, or every rank raises _NcclFailed."""
        nccl_id = self.gather(self._attempt(lambda: gpu.device.nccl_id() if self.leads else None))[0]
        add_up = self._attempt(lambda: gpu.device.nccl_adder(self.index, self.count, nccl_id))

        def test() -> None:
            values = gpu.from_host(np.full(1024, self.index + 1.0))
            add_up([values])
            if (gpu.to_host(values) != self.count * (self.count + 1) / 2).any():
                raise RuntimeError("it gave a wrong sum")

        self._attempt(test)
        return add_up

    def _attempt(self, work: Callable[[], T]) -> T:
        """In a thread that can be left behind, since NCCL waits for ever for a rank that has failed."""
        result: Future[T] = Future()

        def run() -> None:
            try:
                result.set_result(work())
            except Exception as error:
                result.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        try:
            error = result.exception(NCCL_SECONDS)
        except TimeoutError:
            error = TimeoutError(f"no answer in {NCCL_SECONDS} seconds")
        failures = [f"process {rank}: {x}" for rank, x in enumerate(self.gather(error and repr(error))) if x]
        if failures:
            raise _NcclFailed("; ".join(failures))
        return result.result()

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
            abort(self._world)

    def _exchange(self, value: Any) -> list[Any]:
        values = self._world.allgather(value)
        self._all_know = any(isinstance(other, _Failure) for other in values)
        return values


def _gpu_of(ops: Ops) -> "CupyOps | None":
    return None if ops.on_host else cast("CupyOps", ops)


def install_mpi() -> str:
    """The extra brings MPICH, which has no build for Windows."""
    return f"{'install Microsoft MPI, and ' * (sys.platform == 'win32')}run: {install_command('mpi')}"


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
        raise TrainingError(
            f"training under mpiexec needs mpi4py and an MPI ({error}); {install_mpi()}"
        ) from None
    if MPI.COMM_WORLD.size != count:
        raise TrainingError(
            f"mpiexec started {count} processes, and mpi4py sees {MPI.COMM_WORLD.size}: they belong to "
            f"different MPIs. Use the mpiexec of {MPI.get_vendor()[0]}"
        )
    return MpiRanks(MPI)
