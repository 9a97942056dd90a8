"""End a job when one of its machines falls silent.

mpiexec notices a process that dies, but not a machine that loses its power or its network: the
other ranks would wait for it forever. No limit on that wait would do, since a validation may take
hours. So a thread of each rank keeps meeting the others, whatever the ranks are busy with.
"""

import faulthandler
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from pydarknet.errors import log

# In seconds
BEAT = 5.0
POLL = 0.02
SILENCE = 300.0
FORWARDING = 1.0


@contextmanager
def heartbeat(mpi: Any) -> Iterator[None]:
    """Every rank must enter this block, and leave it."""
    if mpi.Query_thread() < mpi.THREAD_MULTIPLE:
        log.warning("this MPI does not allow threads, so a machine that is lost will go unnoticed")
        yield
        return
    leaving = threading.Event()
    thread = threading.Thread(target=_beat, args=(mpi, mpi.COMM_WORLD.Dup(), leaving), daemon=True)
    thread.start()
    try:
        yield
    finally:
        leaving.set()
        thread.join()


def _beat(mpi: Any, world: Any, leaving: threading.Event) -> None:
    everyone_leaves = np.zeros(1, np.int32)
    try:
        while not everyone_leaves[0]:
            everyone_leaves[0] = leaving.wait(BEAT)
            _finish(world.Iallreduce(mpi.IN_PLACE, everyone_leaves, mpi.MIN))
    except (TimeoutError, mpi.Exception) as error:
        remedy = "check the machines and their network, and resume from the last checkpoint"
        log.error(
            "process %d of %d has lost touch with another (%s); %s", world.rank, world.size, error, remedy
        )
        abort(mpi.COMM_WORLD)


def abort(world: Any) -> None:
    """End every rank. mpiexec drops the output that it has not yet passed on, so it gets a moment."""
    time.sleep(FORWARDING)
    faulthandler.dump_traceback_later(BEAT, exit=True)  # Abort hangs if mpiexec is out of reach
    world.Abort(1)


def _finish(meeting: Any) -> None:
    for _ in range(round(SILENCE / POLL)):  # counted, so that a job may be suspended for any time
        if meeting.Test():
            return
        time.sleep(POLL)
    raise TimeoutError(f"no answer for {SILENCE:g} seconds")
