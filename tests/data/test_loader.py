import threading
from pathlib import Path

import numpy as np
import pytest

from pydarknet.data import cache, loader
from pydarknet.data.augment import Augmentation
from pydarknet.data.dataset import scan
from pydarknet.data.loader import Loader
from pydarknet.data.sampler import box_sampler
from pydarknet.errors import DataError

STOCK = Augmentation(jitter=0.3, hue=0.1, saturation=1.5, exposure=1.5, max_boxes=None)


@pytest.fixture
def dataset(make_set):
    return scan(
        make_set([f"{n}.png" for n in range(4)], {f"{n}.txt": f"{n} .5 .5 .4 .4" for n in range(4)}), 4
    )


def load(dataset, **changes):
    options = {"batch": 6, "channels": 3, "seed": 0, "size": lambda n: (16 + n, 16), "start": 0, "stop": 4}
    with Loader(dataset, box_sampler(STOCK), **options | changes) as batches:
        return list(batches)


@pytest.mark.parametrize("channels", [1, 3])
def test_each_iteration_comes_at_its_own_size(dataset, channels):
    batches = load(dataset, channels=channels, start=2)
    assert [images.shape for images, _ in batches] == [(6, channels, 16, 19), (6, channels, 16, 20)]
    for images, truths in batches:
        assert images.dtype == np.float32 and images.min() >= 0 and images.max() <= 1
        assert [(boxes.shape, boxes.dtype) for boxes in truths] == [((1, 5), np.float32)] * 6


def test_a_sample_depends_only_on_seed_iteration_and_position(dataset, monkeypatch):
    whole = load(dataset)
    np.testing.assert_equal(load(dataset, start=2), whole[2:])
    np.testing.assert_equal(load(dataset, positions=range(2, 5)), [(i[2:5], t[2:5]) for i, t in whole])
    assert not np.array_equal(load(dataset, seed=1)[0][0], whole[0][0])
    assert len({image.tobytes() for image in whole[0][0]}) == 6
    monkeypatch.setattr(loader, "MAX_THREADS", 1)
    monkeypatch.setattr(cache, "MEMORY_SHARE", 0)
    np.testing.assert_equal(load(dataset), whole)


@pytest.mark.parametrize("room", [0, 3, 4])
def test_as_many_images_as_there_is_room_for_are_decoded_only_once(dataset, monkeypatch, room):
    reads, read = [], dataset.image
    monkeypatch.setattr(dataset, "image", lambda *arguments: reads.append(arguments) or read(*arguments))
    monkeypatch.setattr(loader, "MAX_THREADS", 1)
    monkeypatch.setattr(cache, "free_memory", lambda: room * 24 * 32 * 3 / cache.MEMORY_SHARE)
    load(dataset)
    assert sum(reads.count(read) == 1 for read in set(reads)) == room


def test_an_unreadable_image_is_named_once_and_skipped_alike_whenever_it_is_found(dataset, caplog):
    Path("2.png").write_bytes(b"gone")
    found_late = load(dataset)
    assert caplog.text.count("2.png") == 1
    assert {boxes[0, 0] for _, truths in found_late for boxes in truths} == {0, 1, 3}
    np.testing.assert_equal(load(scan("train.txt", 4)), found_late)


def test_damage_to_every_image_is_an_error_and_not_a_hang(dataset):
    for path in dataset.paths:
        path.write_text("no picture")
    with pytest.raises(DataError, match="none of the 4 images"):
        load(dataset)


def test_a_failure_in_a_thread_reaches_the_consumer_and_the_threads_end(dataset, monkeypatch):
    def fail(*arguments):
        raise MemoryError("in a thread")

    monkeypatch.setattr(loader.Augmenter, "render", fail)
    with pytest.raises(MemoryError, match="in a thread"):
        load(dataset)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("loader")]
