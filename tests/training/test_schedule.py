import math

import pytest
from jobs import TINY

from pydarknet.dialect import ALEXEYAB, PJREDDIE
from pydarknet.network.architecture import Architecture
from pydarknet.training.schedule import learning_rate, training_sizes
from pydarknet.training.task import is_numbered

SGDR = {"policy": "sgdr", "sgdr_cycle": 10, "learning_rate_min": 0.0001}


@pytest.fixture
def architecture(tmp_path):
    def build(text=TINY):
        (tmp_path / "net.cfg").write_text(text)
        return Architecture(tmp_path / "net.cfg")

    return build


@pytest.mark.parametrize(
    ("options", "iteration", "factor"),
    [
        ({"policy": "constant"}, 1, (1 / 4) ** 4),
        ({"policy": "constant", "power": 1}, 3, 3 / 4),
        ({"policy": "constant"}, 4, 1),
        ({"policy": "step", "step": 10, "scale": 0.5}, 29, 0.5 * 0.5),
        ({"steps": (10, 20), "scales": (10, 0.5)}, 9, 1),
        ({"steps": (10, 20), "scales": (10, 0.5)}, 10, 10),
        ({"steps": (10, 20), "scales": (10, 0.5)}, 20, 10 * 0.5),
        ({"steps": (20, 10), "scales": (10, 0.5)}, 15, 1),
        (SGDR, 5, 0.1 + 0.9 / 2),
        (SGDR, 10, 0.1),
        (SGDR, 10 + 20 // 2, 0.1 + 0.9 / 2),
        (SGDR, 10 + 20 + 1, 0.1 + 0.9 * (1 + math.cos(math.pi / 40)) / 2),
        ({"policy": "exp", "gamma": 0.9}, 5, 0.9**5),
        ({"policy": "poly", "power": 2}, 9, (1 - 9 / 12) ** 2),
        ({"policy": "poly", "power": 0.9}, 13, 0),
        ({"policy": "sigmoid", "gamma": 0.5, "step": 10}, 6, 1 / (1 + math.exp(0.5 * (6 - 10)))),
        ({"policy": "sigmoid", "gamma": 0.5, "step": 10}, 14, 1 / (1 + math.exp(0.5 * (14 - 10)))),
        ({"policy": "sigmoid", "gamma": 0.5, "step": 10}, 100_000, 0),
    ],
)
def test_each_policy_gives_the_rate_of_c(architecture, options, iteration, factor):
    settings = architecture().settings.replace(**options)
    assert learning_rate(settings, iteration) == pytest.approx(0.001 * factor, rel=1e-12)


def test_the_random_policy_is_a_power_of_a_uniform_draw_fixed_by_the_seed(architecture):
    settings = architecture().settings.replace(policy="random")
    rates = [learning_rate(settings, n, seed=1) for n in range(4, 2004)]
    assert sum(rates) / len(rates) == pytest.approx(0.001 / (4 + 1), rel=0.1)
    assert learning_rate(settings, 4, seed=1) == rates[0] != learning_rate(settings, 4, seed=2)


RANDOM = TINY.replace("random=0", "random=1").replace("max_batches=12", "max_batches=2000")


def test_random_sizes_are_squares_that_last_ten_iterations_and_end_at_608(architecture):
    sizes = training_sizes(architecture(RANDOM.replace("width=32", "width=64")), seed=1)
    assert {sizes(n) for n in range(1, 2001)} == {(side, side) for side in range(320, 609, 32)}
    assert all(sizes(n) == sizes(n + 9) for n in range(1, 2001, 10))
    assert {sizes(n) for n in range(1811, 2001)} == {(608, 608)}


def test_random_sizes_leave_out_those_that_break_a_route(architecture):
    down_and_up = "[maxpool]\nsize=4\nstride=4\n[upsample]\nstride=4\n[route]\nlayers=-1,-3\n"
    text = RANDOM.replace("[convolutional]\nfilters=16", down_and_up + "[convolutional]\nfilters=16")
    sizes = training_sizes(architecture(text.replace("=32", "=64")), seed=1)
    assert [width for width, _ in sizes.choices] == [320, 384, 448, 512, 576]


def test_without_random_the_cfgs_size_holds(architecture):
    assert training_sizes(architecture(TINY.replace("width=32", "width=64")), seed=1)(5) == (64, 32)


def test_c_keeps_every_100th_iteration_below_1000_and_then_every_10000th():
    def numbered(total, dialect):
        return [n for n in range(1, total + 1) if is_numbered(n, total, dialect)]

    assert numbered(20_000, PJREDDIE) == [*range(100, 1000, 100), 10_000, 20_000]
    assert numbered(20_000, ALEXEYAB) == [10_000, 20_000]
    assert numbered(3500, ALEXEYAB) == [1000, 2000, 3000]


def test_the_fork_zooms_the_cfgs_size_and_takes_the_largest_first_and_last(architecture):
    text = TINY.replace("width=32\nheight=32", "width=608\nheight=416\nflip=1").replace(
        "random=0", "random=1"
    )
    sizes = training_sizes(architecture(text.replace("max_batches=12", "max_batches=20000")), seed=1)
    drawn = [sizes(n) for n in range(1, 20_001, 10)]
    assert (min(drawn), max(drawn)) == (
        (32 * 15, 32 * 10),
        (32 * 28, 32 * 19),
    )  # 19 / 1.4 + 1, 13 / 1.4 + 1 ...
    assert {drawn[0], *drawn[-9:]} == {sizes.largest} == {max(drawn)}
    assert sum(w > 608 for w, _ in drawn) == pytest.approx(1000, abs=80)


def test_a_random_other_than_1_is_the_zoom_and_resize_step_the_grain(architecture):
    text = TINY.replace("width=32\nheight=32", "width=64\nheight=64\nresize_step=16")
    sizes = training_sizes(architecture(text.replace("random=0", "random=2")), seed=1)
    assert sorted(set(sizes.choices)) == [(side, side) for side in range(48, 2 * 64 + 16 + 1, 16)]
