"""The default device, and the C darknets for every test that compares with one."""

import os
import signal
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest

from pydarknet import backends
from pydarknet.study.crosscheck.builds import LibraryMissing, find_library
from pydarknet.study.crosscheck.child import Darknet


def pytest_addoption(parser):
    parser.addoption("--fork", type=Path, help="a libdarknet.so of the AlexeyAB fork, to compare with it too")


def _fail_in_ci(report):
    """CI installs darknet, so there a test that skips for want of libdarknet has failed."""
    if report.skipped and os.environ.get("CI") == "true" and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if "libdarknet" in reason:
            report.outcome, report.longrepr = "failed", f"this must not skip when CI=true. {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_in_ci((yield))


@pytest.fixture(scope="session", autouse=True)
def _ctrl_c_interrupts():
    """A shell's background job starts with SIGINT ignored."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def _auto_is_the_cpu():
    """Even with CuPy installed, since tests compare bytes and logs. Those that want a GPU name it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backends, "find_spec", lambda name: None)
        yield


@pytest.fixture(scope="session")
def libdarknet():
    """The path of the original's library."""
    try:
        return find_library()
    except LibraryMissing:
        pytest.skip("libdarknet is not installed (apt-get install darknet)")


@pytest.fixture(scope="session")
def _running():
    """Gives a library's child process, which tests share for as long as it lives."""
    with ExitStack() as children:
        start = cache(lambda library: children.enter_context(Darknet(library)))

        def running(library):
            if start(library).process.poll() is not None:
                start.cache_clear()
            return start(library)

        yield running


@pytest.fixture
def darknet(_running, libdarknet):
    """The original, in a child process."""
    return _running(libdarknet)


@pytest.fixture
def fork(_running, pytestconfig):
    """The AlexeyAB fork, in a child process. No distribution has it, so CI may skip it."""
    if not pytestconfig.getoption("fork"):
        pytest.skip("needs a build of the AlexeyAB fork, given with --fork=PATH")
    return _running(pytestconfig.invocation_params.dir / pytestconfig.getoption("fork"))
