"""Batches of photos, and of images that stay on disk."""

import numpy as np
import psutil
import pytest
import torch

from effbench_methods.plain import ImageSpec, Recipe
from effbench_methods.training import batches as module
from effbench_methods.training.batches import Batches


def batches_of(images, **settings):
    _, height, width, channels = images.shape
    spec = ImageSpec(channels=channels, height=height, width=width, classes=("a", "b"), mean=(0.0,), std=(1 / 255,))
    recipe = Recipe(**{"epochs": 1, "batch_size": 4, **settings})
    return Batches(images, np.arange(len(images)), spec, recipe, torch.device("cpu"))


def noise(side, channels=3):
    return np.random.default_rng(0).integers(256, size=(12, side, side + 4, channels), dtype=np.uint8)


def test_a_photo_is_zoomed_within_its_frame_and_keeps_its_label():
    # Red runs across, green runs down, and blue is the label.
    across, down, label = np.broadcast_arrays(np.arange(100), np.arange(120)[:, None], np.arange(12)[:, None, None])
    batches, areas, mirrored = batches_of(np.stack([across, down, label], axis=3).astype(np.uint8)), [], {}
    for epoch in range(8):
        for images, labels in batches.epoch(epoch):
            assert images.shape == (4, 3, 120, 100)
            assert torch.equal(images[:, 2], labels.view(-1, 1, 1).expand(-1, 120, 100).float())
            spans = images[:, :2, -1, -1] - images[:, :2, 0, 0]
            areas += ((spans.abs() + 1).prod(1) / 12_000).tolist()
            for label, span in zip(labels.tolist(), spans[:, 0].tolist(), strict=True):
                mirrored.setdefault(label, []).append(span < 0)

    assert 0.58 < min(areas) < 0.7 < 0.85 < max(areas) <= 1
    assert [sum(flips) for flips in mirrored.values()] == [4] * 12


def test_a_shift_of_zero_leaves_a_photo_whole():
    images = noise(96)
    for batch, labels in batches_of(images, shift_px=0, flip=False).epoch(0):
        np.testing.assert_array_equal(batch.permute(0, 2, 3, 1), images[labels.numpy()])


@pytest.mark.parametrize(("side", "channels"), [(32, 3), (96, 3), (96, 1)])
def test_the_shares_of_a_batch_make_up_the_whole(side, channels):
    whole, even, odd = (batches_of(noise(side, channels)) for _ in range(3))
    even.share, odd.share = slice(0, None, 2), slice(1, None, 2)
    for (images, labels), *shares in zip(whole.epoch(1), even.epoch(1), odd.epoch(1), strict=True):
        for first, (own_images, own_labels) in enumerate(shares):
            assert torch.equal(own_images, images[first::2])
            assert torch.equal(own_labels, labels[first::2])


def test_images_that_stay_on_disk_give_the_same_batches(tmp_path, monkeypatch):
    np.save(tmp_path / "a.npy", noise(32))
    resident = batches_of(noise(32))
    monkeypatch.setattr(module, "_RESIDENT_BYTES", 0)
    streamed = batches_of(np.load(tmp_path / "a.npy", mmap_mode="r"))
    torch.testing.assert_close(list(streamed.epoch(3)), list(resident.epoch(3)), rtol=0, atol=0)


def test_an_epoch_leaves_none_of_the_file_in_memory(tmp_path):
    np.save(tmp_path / "a.npy", noise(96))
    images = np.load(tmp_path / "a.npy", mmap_mode="r")
    assert len(list(batches_of(images).epoch(0))) == 3
    assert [area.rss for area in psutil.Process().memory_maps() if area.path == str(tmp_path / "a.npy")] == [0]


def test_a_shortened_epoch_draws_other_images_each_time():
    batches = batches_of(noise(8), epoch_share=0.3)
    seen = [labels.tolist() for epoch in range(12) for _, labels in batches.epoch(epoch)]
    assert (len(batches), len(seen), len(list(batches.sample(12)))) == (1, 12, 3)
    assert set(np.concatenate(seen)) == set(range(12))
