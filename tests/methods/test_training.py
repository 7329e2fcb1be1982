import random
import shutil
import warnings
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from effbench.fitting import Lesson
from effbench_methods.backbones.resnet import PaddedShortcut
from effbench_methods.dense import Dense
from effbench_methods.errors import MethodError, VariantError
from effbench_methods.plain import ImageSpec, Recipe
from effbench_methods.quantization.layers import QuantizedLayer
from effbench_methods.training.batches import Batches
from effbench_methods.training.host import HostWatch
from effbench_methods.training.loop import rate_factor, seeded
from effbench_methods.training.norms import reestimate_norms
from effbench_methods.training.objective import Objective
from effbench_methods.training.optimisers import Muon
from effbench_methods.training.step import Passes
from tests.methods import support


def train(trainer):
    network = support.fresh().network
    trainer.train(Objective(network, trainer.recipe))
    return network


@pytest.mark.parametrize("bfloat16", [False, pytest.param(True, marks=support.needs_bfloat16)])
def test_a_short_training_learns_real_images(tmp_path, bfloat16):
    trainer = support.trainer(tmp_path, epochs=2, max_images=1024, batch_size=32, peak_rate=0.1, bfloat16=bfloat16)
    network = train(trainer)
    reestimate_norms(network, trainer)

    predicted = network((support.pixels(500) - 0.29) / 0.35).argmax(1).numpy()
    assert (predicted == support.fashion("test")[1][:500]).mean() > 0.6
    assert trainer.history[1]["loss"] < trainer.history[0]["loss"]


@pytest.mark.parametrize("quantizable", [False, True])
@pytest.mark.parametrize("channels", [2, 7, 8, 15])
def test_a_thin_strided_shortcut_gets_the_true_gradients(tmp_path, channels, quantizable):
    trainer = support.trainer(tmp_path, batch_size=32, bfloat16=False)
    with seeded(0):
        shortcut = nn.Conv2d(channels, 10, 1, stride=2)
        layer = QuantizedLayer(shortcut, None, None, bits=4, learned=False, mask=None) if quantizable else shortcut
        network = nn.Sequential(nn.Conv2d(1, channels, 3, padding=1), layer, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    twin, (images, labels) = deepcopy(network).double(), next(trainer.batches.epoch(0))
    next(Objective(twin, trainer.recipe).losses(images.double(), labels)).backward()  # oneDNN has no float64.

    with trainer.hardware.holding(network):
        Passes(Objective(network, trainer.recipe), trainer.hardware)(images, labels)

    ours, true = ([p.grad.float() for p in each.parameters() if p.requires_grad] for each in (network, twin))
    torch.testing.assert_close(ours, true, rtol=1e-3, atol=1e-5)


def test_fresh_statistics_are_those_of_the_images_as_training_shows_them(tmp_path):
    trainer, norm = support.trainer(tmp_path, max_images=512, shift_px=8), nn.BatchNorm2d(1)
    shown = torch.cat([images for images, _ in trainer.batches.epoch(1)]).mean()
    assert torch.cat(list(trainer.batches.sample(512))).mean() - shown > 0.1

    reestimate_norms(norm, trainer)

    assert norm.running_mean.item() == pytest.approx(shown.item(), abs=0.03)


@given(count=st.integers(1, 100), images=st.integers(1, 100))
def test_labelled_batches_hold_each_image_once_with_its_label(count, images):
    labels = np.arange(images)
    spec = ImageSpec(channels=1, height=1, width=1, classes=("a", "b"), mean=(0.0,), std=(1 / 255,))
    pixels, recipe = labels.astype(np.uint8).reshape(-1, 1, 1, 1), Recipe(epochs=1, batch_size=32)

    batches = Batches(pixels, labels, spec, recipe, torch.device("cpu")).labelled(count)

    values, seen = (torch.cat(parts).flatten().round().long().tolist() for parts in zip(*batches, strict=True))
    assert values == seen
    assert len(set(seen)) == len(seen) == min(count, images)


def test_the_teacher_of_a_network_for_smaller_images_sees_the_originals(tmp_path):
    trainer, teacher, source = support.trainer(tmp_path, teacher_share=0.5), support.fresh().network, support.fresh()
    taught, learned = [], []
    teacher.register_forward_pre_hook(lambda _, inputs: taught.append(inputs[0]))
    source.network.register_forward_pre_hook(lambda _, inputs: learned.append(inputs[0].shape[2:]))
    source = replace(source, resolution=(20, 20))
    lesson = Lesson(
        method=Dense(), recipe=trainer.recipe, source=source, teacher=teacher, checkpoint=trainer.checkpoint
    )

    lesson.fit(lambda *_: trainer.batches)

    assert torch.equal(torch.cat(taught), torch.cat([images for images, _ in trainer.batches.epoch(0)]))
    assert set(learned) == {(20, 20)}


@pytest.mark.parametrize(
    ("step", "takes_part"),
    [
        (lambda: torch.ones(2).sum(), False),
        (lambda: warnings.warn("something else", stacklevel=1), False),
        (lambda: warnings.warn("called a synchronizing CUDA operation (Triggered internally)", stacklevel=1), True),
        (random.random, True),
        (np.random.rand, True),
        (lambda: torch.rand(1), True),
    ],
)
def test_a_step_that_needs_the_processor_is_not_fit_for_a_cuda_graph(monkeypatch, step, takes_part):
    modes, watch = [], HostWatch()
    monkeypatch.setattr(torch.cuda, "get_sync_debug_mode", lambda: 0)
    monkeypatch.setattr(torch.cuda, "set_sync_debug_mode", modes.append)
    for work in (step, lambda: None):
        with watch.watching():
            work()
    assert (watch.took_part, modes) == (takes_part, ["warn", 0, "warn", 0])


def test_a_damaged_checkpoint_is_named_and_trained_again(tmp_path, caplog):
    whole = train(support.trainer(tmp_path))
    (checkpoint,) = tmp_path.iterdir()
    checkpoint.write_bytes(checkpoint.read_bytes()[:1000])

    assert support.same_state(train(support.trainer(tmp_path)), whole)
    assert str(checkpoint) in caplog.text


def test_a_training_that_diverges_fails_and_leaves_no_checkpoint(tmp_path):
    with pytest.raises(VariantError, match="diverged in epoch 1"):
        train(support.trainer(tmp_path, peak_rate=1e30))
    assert not list(tmp_path.iterdir())


def test_training_leaves_the_callers_random_numbers_alone(tmp_path):
    state = torch.get_rng_state()
    train(support.trainer(tmp_path))
    assert torch.equal(torch.get_rng_state(), state)


@given(
    height=st.integers(3, 9),
    width=st.integers(3, 9),
    shift=st.integers(0, 2),
    flip=st.booleans(),
    seed=st.integers(0, 99),
)
def test_every_augmented_image_is_a_shifted_or_mirrored_original_with_its_own_label(height, width, shift, flip, seed):
    images = np.random.default_rng(seed).integers(1, 256, (6, height, width, 3), dtype=np.uint8)
    spec = ImageSpec(channels=3, height=height, width=width, classes=tuple("abcdef"), mean=(0.5,), std=(0.25,))
    recipe = Recipe(epochs=1, batch_size=3, shift_px=shift, flip=flip, seed=seed)
    seen = []
    for batch, labels in Batches(images, np.arange(6), spec, recipe, torch.device("cpu")).epoch(0):
        for image, label in zip(((batch * 0.25 + 0.5) * 255).round(), labels.tolist(), strict=True):
            padded = functional.pad(torch.from_numpy(images[label]).permute(2, 0, 1), (shift,) * 4).float()
            offsets = range(2 * shift + 1)
            crops = [padded[:, y : y + height, x : x + width] for y in offsets for x in offsets]
            assert any(torch.equal(image, crop) or (flip and torch.equal(image, crop.flip(2))) for crop in crops)
            seen.append(label)
    assert sorted(seen) == list(range(6))


def test_the_rate_follows_its_schedule():
    cycle, steps = Recipe(epochs=1), Recipe(epochs=1, schedule="steps", drops=(0.5, 0.75))
    assert [rate_factor(cycle, progress) for progress in (0, 0.1, 0.2, 0.6, 1)] == pytest.approx([0, 0.5, 1, 0.5, 0])
    assert [rate_factor(steps, progress) for progress in (0, 0.5, 0.8)] == pytest.approx([1, 0.1, 0.01])


@pytest.mark.parametrize("setting", [{"epochs": -1}, {"batch_size": 1}, {"peak_rate": float("nan")}, {"drops": (60,)}])
def test_a_bad_recipe_is_refused_by_name(setting):
    with pytest.raises(MethodError, match=next(iter(setting))):
        Recipe(**{"epochs": 1, **setting})


@pytest.mark.parametrize("shape", [(16, 8, 3, 3), (32, 8, 1, 1)])
def test_muon_keeps_a_filters_norm_and_steps_evenly_in_every_direction(shape):
    with seeded(0):
        weight = torch.nn.Parameter(torch.randn(shape))
        weight.grad = torch.randn(shape) * torch.logspace(0, -1, shape[1]).view(-1, 1, 1)
    before = weight.detach().clone()

    Muon([weight], lr=0.001).step()

    step = (weight.detach() - before).flatten(1)
    strengths = torch.linalg.svdvals(step)
    assert weight.norm().item() == pytest.approx(before.norm().item())
    assert (step.norm() / before.norm()).item() == pytest.approx(0.001, rel=0.02)
    assert strengths[0] / strengths[-1] < 2
    assert (step * weight.grad.flatten(1)).sum() < 0


def test_a_training_in_two_parts_follows_one_schedule_and_resumes_in_either(tmp_path):
    def in_two_parts():
        trainer, network, steps = support.trainer(tmp_path, epochs=3), support.fresh().network, []
        trainer.on_step = lambda done, total: steps.append((done, total))
        trainer.train(Objective(network, trainer.recipe), until_epoch=1)
        trainer.train(Objective(network, trainer.recipe))
        return network, steps, len(trainer.history)

    first, again = in_two_parts(), in_two_parts()

    assert first[1:] == ([(step, 12) for step in range(1, 13)], 3)
    assert again[1:] == ([], 3)
    assert support.same_state(first[0], again[0])


@pytest.mark.parametrize("alternate", [True, False])
def test_alternating_flips_show_every_image_both_ways_in_two_epochs(alternate):
    images = np.broadcast_to(np.array([0, 255], np.uint8).reshape(1, 1, 2, 1), (64, 1, 2, 1))
    recipe = Recipe(epochs=2, batch_size=64, shift_px=0, flip=True, alternate_flips=alternate)
    batches = Batches(images, np.arange(64), replace(support.FASHION, height=1, width=2), recipe, torch.device("cpu"))

    first, second = ((x[:, 0, 0, 0] > 0)[labels.argsort()] for epoch in (0, 1) for x, labels in batches.epoch(epoch))

    assert 20 < first.sum() < 44
    assert (first != second).all() == alternate


def test_a_padded_shortcut_computes_the_same_in_training_and_in_evaluation():
    shortcut, x = PaddedShortcut(4), torch.arange(2 * 4 * 5 * 5.0).view(2, 4, 5, 5)
    assert torch.equal(shortcut.train()(x), shortcut.eval()(x))
    assert torch.equal(shortcut(x)[:, 2:6], x[:, :, ::2, ::2])


def test_a_network_with_a_tensor_of_five_dimensions_trains_channels_last(tmp_path):
    network, trainer = support.fresh().network, support.trainer(tmp_path)
    network.register_buffer("volume", torch.zeros(1, 2, 3, 4, 5))
    with trainer.hardware.holding(network):
        assert network.layer1[0].conv1.weight.is_contiguous(memory_format=torch.channels_last)


def test_a_cosine_schedule_warms_up_and_falls_to_nothing():
    recipe = Recipe(epochs=1, schedule="cosine")
    assert [rate_factor(recipe, at) for at in (0.02, 0.04, 0.52, 1)] == pytest.approx([0.5, 1, 0.5, 0])


def test_a_checkpoint_of_format_version_1_is_resumed(tmp_path):
    network, trainer = nn.Sequential(nn.Conv2d(1, 2, 28), nn.Flatten(), nn.Linear(2, 10)), support.trainer(tmp_path)
    sample = Path(__file__).parents[1] / "samples" / "checkpoint-1.pt"
    trainer = replace(trainer, recipe=replace(trainer.recipe, epochs=2), checkpoint=Path(shutil.copy(sample, tmp_path)))

    trainer.train(Objective(network, trainer.recipe))

    assert [trainer.history[0], len(trainer.history)] == [*torch.load(sample)["history"], 2]


def test_a_network_without_batch_norms_is_not_run_for_its_statistics(tmp_path):
    network, calls = nn.Sequential(nn.Conv2d(1, 4, 3), nn.GroupNorm(2, 4)), []
    network.register_forward_hook(lambda *_: calls.append(1))
    reestimate_norms(network, support.trainer(tmp_path))
    assert (calls, network.training) == ([], False)
