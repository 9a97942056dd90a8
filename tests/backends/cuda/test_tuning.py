import logging

import pytest

from pydarknet.backends.cuda import cache
from pydarknet.backends.cuda.tuning import CANDIDATES, Engine, Tuner, fastest

ENGINES = [Engine(None, plan, f"eng{plan}", 0) for plan in range(4)]


def choose(setup="a GPU", key="a shape", engines=ENGINES):
    """As a new process would. Returns the choice, and how many engines were timed for it."""
    timed = []
    engine = Tuner(setup).choose(key, engines, lambda engine: timed.append(engine) or abs(engine.plan - 2.1))
    return engine.plan, len(timed)


def test_the_fastest_of_the_first_engines_that_run_is_chosen():
    def time(engine):
        if engine < 2:
            raise (MemoryError, RuntimeError)[engine](f"engine {engine} failed")
        return -engine

    assert fastest(range(99), time) == 1 + CANDIDATES
    with pytest.raises(RuntimeError, match="engine 0 failed"):
        fastest(range(2), time)
    with pytest.raises(RuntimeError, match="no engine"):
        fastest([], time)


def test_a_choice_is_timed_and_announced_once_for_a_setup_and_a_shape(caplog):
    caplog.set_level(logging.INFO, "pydarknet")
    assert [choose(), choose()] == [(2, 4), (2, 0)]
    assert caplog.text.count("Timing cuDNN's engines") == 1
    assert choose(setup="another GPU") == choose(key="another shape") == (2, 4)


def test_an_engine_that_is_no_longer_offered_is_replaced():
    choose()
    assert choose(engines=[ENGINES[0], ENGINES[3]]) == (3, 2)


def test_a_cache_that_is_damaged_or_cannot_be_written_only_costs_time(monkeypatch):
    choose()
    (entry,) = (cache.folder() / "engines").iterdir()
    entry.write_bytes(b"\xff\0")
    assert choose() == (2, 4)
    monkeypatch.setattr(cache, "folder", lambda: entry)
    assert choose() == choose() == (2, 4)
