"""A GPU resizes and recolours the same samples as the host, on a stream beside the main one."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from backends.cuda.devices import open_device
from jobs import CFG, DATA, edit

import pydarknet
from pydarknet.data.augment import Augmentation
from pydarknet.data.dataset import scan
from pydarknet.data.gpu_augmenter import GpuAugmenter
from pydarknet.data.images import write_image
from pydarknet.data.loader import Loader
from pydarknet.data.sampler import box_sampler
from pydarknet.formats.data import read_data
from pydarknet.formats.weights import read_weights
from pydarknet.training import batch_norm
from pydarknet.training.run import open_run
from pydarknet.training.samples import save_samples

PLACED = Augmentation(jitter=0.3, hue=0.1, saturation=1.5, exposure=1.5, max_boxes=None)
CROPPED = replace(PLACED, crops=True, resize=1.5)
AUGMENTATIONS = {
    "placed": PLACED,
    "cropped": CROPPED,
    "letterboxed": replace(CROPPED, letterbox=True),
    "mosaic": replace(CROPPED, mosaic=True),
}
SIZES = {1: (32, 32), 2: (530, 7), 3: (4, 45)}  # by iteration. One is wider than a block of threads


@pytest.fixture
def dataset(tmp_path):
    """Noise, which shows any slip in a position: smaller and larger than the inputs, and a single pixel."""
    random, paths = np.random.default_rng(0), []
    for h, w in (1, 1), (9, 14), (120, 75), (40, 700):
        paths.append(tmp_path / f"{h}.png")
        write_image(paths[-1], random.integers(256, size=(h, w, 3), dtype=np.uint8))
        paths[-1].with_suffix(".txt").write_text("0 .5 .5 .4 .4")
    return scan(tmp_path / "train.txt", 1, paths=paths)


def open_loader(dataset, how, channels=3, augmenter=None):
    options = {"batch": 12, "seed": 0, "size": SIZES.get, "start": 0, "stop": len(SIZES)}
    return Loader(dataset, box_sampler(how), channels=channels, augmenter=augmenter, **options)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_samples_equal_those_of_the_host(cuda, dataset, name, channels):
    given = dataset, AUGMENTATIONS[name], channels
    with open_loader(*given, GpuAugmenter(cuda)) as ours, open_loader(*given) as hosts:
        for (images, truths), (expected, expected_truths) in zip(ours, hosts, strict=True):
            np.testing.assert_allclose(cuda.to_host(images), expected, rtol=0, atol=2e-6)
            np.testing.assert_equal(truths, expected_truths)


def test_the_next_batch_is_rendered_on_the_side_stream_and_is_not_left_there(dataset):
    ops = open_device("kernels-on-host")
    with open_loader(dataset, PLACED, augmenter=GpuAugmenter(ops)) as loader:
        next(loader)
        upcoming, samples = loader._pending
        for sample in samples:
            sample.result()
        assert not upcoming.any()
    assert upcoming.any(axis=(1, 2, 3)).all()


def test_a_whole_run_from_files_ends_with_the_references_weights(cuda, job, monkeypatch):
    rendered, render = [], GpuAugmenter.render
    monkeypatch.setattr(GpuAugmenter, "render", lambda *arguments: rendered.append(render(*arguments)))
    edit(max_batches=5)
    found, expected = (
        np.array(read_weights(pydarknet.train(DATA, CFG, device=device, seed=1, validate=True))[1])
        for device in ("cuda", "reference")
    )
    assert len(rendered) == (5 + batch_norm.BATCHES) * 4
    assert np.abs(found - expected).max() < 1e-5 * np.abs(expected).max()


def test_show_imgs_saves_what_the_gpu_rendered(job):
    with open_run(read_data(Path(DATA)), Path(CFG), None, device="cuda") as run:
        assert len(list(save_samples(run).glob("*.jpg"))) == 32
