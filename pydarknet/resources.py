"""The cores, memory and threads that this process may use."""

import atexit
import itertools
import math
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

import psutil
from numba.core.compiler_lock import global_compiler_lock

T = TypeVar("T")

OWN_CGROUPS, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def allowed_cores() -> set[int]:
    """The numbers of the cores that the process may run on."""
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def usable_cores() -> int:
    """How many threads can run at once, within a container's CPU quota."""
    cores = len(allowed_cores())
    limits = [*_cgroup_files("", "cpu.max"), *_cgroup_files("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    for quota, period in limits:
        if quota.isdigit():  # "max" and "-1" mean no limit
            cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def free_memory() -> int:
    """In bytes, within a container's limit. The page cache counts as free."""
    free = psutil.virtual_memory().available
    for prefix, groups in (
        ("", _cgroup_files("", "memory.max", "memory.current", "memory.stat")),
        ("total_", _cgroup_files("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "memory.stat")),
    ):
        for limit, used, *words in groups:
            stat = dict(zip(words[::2], words[1::2], strict=True))
            cached = sum(int(stat.get(prefix + key, 0)) for key in ("active_file", "inactive_file"))
            if limit.isdigit():
                free = min(free, max(int(limit) - int(used) + cached, 0))
    return free


def _cgroup_files(controller: str, *names: str) -> Iterator[list[str]]:
    """The words in these files, for the process's control group and each one above it that has them.

    `controller` is empty for cgroup v2.
    """
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):
            own = Path(group.lstrip("/"))
            for folder in (CGROUP_ROOT / controller / each for each in (own, *own.parents)):
                with suppress(OSError):
                    yield [word for name in names for word in (folder / name).read_text().split()]


class ThreadPool(Executor):
    """As `ThreadPoolExecutor`, but it also works after the main thread has returned, and after a fork.

    One thread at a time may submit to it.
    """

    def __init__(self, threads: int, name: str = "pydarknet") -> None:
        self._count, self._name = threads, name
        self._threads: list[_Worker] = []

    def submit(self, function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> Future[T]:
        if not self._threads or not self._threads[0].is_alive():  # threads do not survive a fork
            jobs: SimpleQueue[Any] = SimpleQueue()
            self._threads = [_Worker(jobs, self._name) for _ in range(self._count)]
            weakref.finalize(self, jobs.put, None)
            for thread in self._threads:
                thread.start()
        future: Future[T] = Future()
        self._threads[0].jobs.put((future, function, arguments, keywords))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        threads, self._threads = self._threads, []
        for thread in threads:
            thread.cancels = cancel_futures
        for thread in threads:
            thread.stop(wait)


class _Worker(threading.Thread):
    """Runs jobs until it meets None, which it leaves in the queue for the other workers."""

    def __init__(self, jobs: SimpleQueue[Any], name: str) -> None:
        super().__init__(name=name, daemon=True)
        self.jobs, self.cancels = jobs, False

    def run(self) -> None:
        while job := self.jobs.get():
            self._run_job(*job)
            del job  # an idle worker keeps no arrays alive
        self.jobs.put(None)

    def _run_job(self, future: Future[T], function: Callable[..., T], arguments: Any, keywords: Any) -> None:
        if self.cancels:
            future.cancel()
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(*arguments, **keywords))
            except BaseException as error:
                future.set_exception(error)

    def stop(self, wait: bool = True) -> None:
        self.jobs.put(None)
        if wait and self.is_alive() and self is not threading.current_thread():
            self.join()


@atexit.register
def _stop_workers() -> None:
    """A daemon thread that is still inside OpenCV when Python exits would abort the process."""
    for thread in threading.enumerate():
        if isinstance(thread, _Worker):
            thread.stop()


_locks: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_lock_numbers = itertools.count()
_forking = threading.local()


def fork_safe_lock() -> "threading.RLock":
    """A reentrant lock that `os.fork` waits for, so a child finds it free and what it guards consistent."""
    lock = _locks[next(_lock_numbers)] = threading.RLock()
    return lock


def _before_fork() -> None:
    """Numba's lock comes last, since a thread may compile while it holds one of the others."""
    _forking.held = []
    for lock in filter(None, [*(reference() for reference in _locks.valuerefs()), global_compiler_lock]):
        lock.acquire()
        _forking.held.append(lock)


def _after_fork() -> None:
    while _forking.held:
        _forking.held.pop().release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
