"""The CPU engine."""

from pydarknet.backends.reference import Ops


class CpuOps(Ops):
    def __init__(self, threads: int | None = None) -> None:
        super().__init__()
