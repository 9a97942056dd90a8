"""`detector train`: what it prints and writes, and what it refuses."""

import re
from pathlib import Path

import pytest
from jobs import BACKUP, CFG, DATA, FINAL, TRAIN, edit

import pydarknet
from pydarknet.backends.reference import Ops
from pydarknet.formats.weights import Header, read_header, read_weights, write_weights
from pydarknet.layers.passes import Shape
from pydarknet.network.memory import optimizer_bytes, subdivision_bytes

ITERATION = re.compile(r"(?m)^(\d+): ([\d.]+), ([\d.]+) avg, ([\d.]+) rate, [\d.]+ seconds, (\d+) images$")
REGION = re.compile(
    r"(?m)^Region 4 Avg IOU: [\d.]+, Class: [\d.]+, Obj: [\d.]+, No Obj: [\d.]+, "
    r"\.5R: [\d.]+, \.75R: [\d.]+,  count: \d+$"
)


def iterations(out):
    return [tuple(map(float, row)) for row in ITERATION.findall(out)]


def test_the_lines_are_those_of_c(job, cli):
    result = cli(*TRAIN, "-seed", 1)
    numbers, losses, averages, rates, images = zip(*iterations(result.out), strict=True)
    assert numbers == tuple(range(1, 13))
    assert images == tuple(range(4, 52, 4))
    assert averages[:2] == pytest.approx([losses[0], 0.9 * losses[0] + 0.1 * losses[1]], abs=1e-5)
    assert (rates[3], rates[7]) == (0.001, 0.0001)
    assert len(REGION.findall(result.out)) == 12
    assert "pjreddie (the default)" in result.err
    assert read_header(FINAL)[0].seen == 48


def test_the_first_warm_up_rate_is_visible(job, cli):
    edit(burn_in=1000, max_batches=1)
    assert iterations(cli(*TRAIN).out)[0][3] == 1e-15


def test_verbose_prints_each_subdivision(job, cli):
    assert len(REGION.findall(cli(*TRAIN, "-verbose").out)) == 12 * 2


def test_batches_without_boxes_print_no_nan(job, cli):
    for label in sorted(Path("job/labels").iterdir())[1:]:
        label.write_text("")
    out = cli(*TRAIN, "-seed", 1).out
    assert "count: 0" in out
    assert "nan" not in out


def test_the_printed_seed_repeats_the_run(job, cli):
    seed = int(re.search(r"Seed: (\d+)", cli(*TRAIN).err)[1])
    first = FINAL.read_bytes()
    cli(*TRAIN, "-seed", seed)
    assert FINAL.read_bytes() == first
    cli(*TRAIN, "-seed", seed + 1)
    assert FINAL.read_bytes() != first


def test_checkpoints_have_the_names_of_c_and_one_state_each(job, cli):
    edit(max_batches=205)
    cli(*TRAIN)
    names = [re.sub(r"\.\w+\.state", " state", path.name) for path in BACKUP.glob("tiny*")]
    weights = ["tiny.backup", "tiny_100.weights", "tiny_200.weights", "tiny_final.weights"]
    assert sorted(names) == sorted(weights + [f"{name} state" for name in weights])


def test_the_name_of_checkpoints_ends_at_the_cfgs_first_dot(job, cli):
    cli("detector", "train", DATA, Path(CFG).rename("tiny-1.1.cfg"))
    assert (BACKUP / "tiny-1_final.weights").exists()


def test_finished_weights_are_refused_with_both_remedies(trained, cli):
    write_weights("published.weights", Header((0, 2, 0), 500200 * 4), [read_weights(FINAL)[1]])
    edit(max_batches=500200, steps="400000,450000", scales=".1,.1")
    edit(DATA, backup="elsewhere")
    result = cli(*TRAIN, "published.weights")
    assert result.status == 1
    for part in ("iteration 500200", f"{CFG}:12", "max_batches=500200", "-clear", "=600200", "of 1e-05"):
        assert part in result.err
    assert not Path("elsewhere").exists()


def test_clear_trains_finished_weights_from_iteration_0(trained, cli):
    assert iterations(cli(*TRAIN, FINAL, "-clear").out)[0][0] == 1


@pytest.mark.parametrize("command", [TRAIN, ("detector", "check", DATA, CFG)])
def test_differing_class_counts_are_all_given(job, cli, command):
    edit(DATA, classes=5)
    Path("job/shapes.names").write_text("a\nb\nc\nd\n")
    result = cli(*command)
    assert result.status == 1
    for part in (f"{DATA}:1 has classes=5", "shapes.names has 4 names", f"{CFG} has classes=3"):
        assert part in result.err


def test_training_needs_neither_names_nor_valid(job, cli):
    edit(DATA, names="missing.names", valid="missing.txt")
    assert cli(*TRAIN).status == 0


def test_a_missing_backup_folder_is_created(job, cli):
    edit(DATA, backup="a/new folder")
    cli(*TRAIN)
    assert Path("a/new folder/tiny_final.weights").exists()


def test_a_backup_folder_that_cannot_be_written_stops_before_step_1(job, cli):
    edit(DATA, backup="job/train.txt/backup")
    result = cli(*TRAIN)
    assert (result.status, iterations(result.out)) == (1, [])
    assert "cannot write in the backup folder job/train.txt/backup" in result.err


def test_batch_1_is_warned_of_by_line(job, cli):
    edit(batch=1, subdivisions=1)
    result = cli(*TRAIN)
    assert result.status == 0
    assert f"warning: {CFG}:2 [net]: batch=1" in result.err


def test_a_cfg_without_max_batches_is_refused(job, cli):
    edit(max_batches=0)
    assert "training needs max_batches" in cli(*TRAIN).err


def test_too_little_memory_names_the_subdivisions_that_fit_the_largest_size(job, cli, monkeypatch):
    edit(batch=24, random=1, max_batches=1)
    images = 2 * 24 * 3 * 608 * 608 * 4
    net = pydarknet.load_network(CFG, device="reference")
    fitting = (
        optimizer_bytes(net.architecture) + subdivision_bytes(net.planner, Shape(608, 608, 3), 6) + images
    )
    monkeypatch.setattr(Ops, "free_bytes", lambda ops: fitting)
    result = cli(*TRAIN)
    assert result.status == 1
    assert "608 x 608" in result.err
    assert "subdivisions=6 would fit" in result.err
    edit(subdivisions=6)
    assert cli(*TRAIN).status == 0


def test_a_loss_that_is_not_finite_names_the_last_good_checkpoint(job, cli):
    edit(max_batches=200, steps=101, scales=1e30)
    result = cli(*TRAIN, "-seed", 1)
    assert result.status == 1
    assert re.search(r"loss is not finite at iteration 10\d", result.err)
    assert f"last good checkpoint is {BACKUP}/tiny.backup" in result.err
    assert (BACKUP / "tiny.backup").read_bytes() == (BACKUP / "tiny_100.weights").read_bytes()
    assert "nan" not in result.out
    assert not FINAL.exists()


def test_weights_that_the_last_update_ruined_are_not_saved(job, cli):
    edit(steps="12,12", scales="1e30,1e30")
    result = cli(*TRAIN, "-seed", 1)
    assert result.status == 1
    assert "not finite at iteration 12" in result.err
    assert not list(BACKUP.glob("tiny*"))
