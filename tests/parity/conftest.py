from functools import cache

import pytest

from pydarknet.backends import open_backend
from pydarknet.network.architecture import Architecture
from pydarknet.study.crosscheck.case import Case

backend = cache(open_backend)


@pytest.fixture(params=["reference", "cpu"])
def make_case(request, tmp_path):
    """From a cfg's text or path, a case in the dialect of Debian's build, on each device."""

    def make(cfg, weights=None, seed=0, dialect="pjreddie-cpu"):
        if isinstance(cfg, str):
            (tmp_path / "net.cfg").write_text(cfg)
            cfg = tmp_path / "net.cfg"
        return Case(Architecture(cfg, dialect), weights, backend(request.param), tmp_path, seed)

    return make
