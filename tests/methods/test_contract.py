"""What every installed method promises, with its default options."""

from copy import deepcopy
from dataclasses import replace

import pytest
import torch

from effbench_methods import registry
from effbench_methods.export import Exporter
from effbench_methods.interface import Method, Variant
from effbench_methods.plain import FileFormat
from effbench_methods.training.loop import seeded
from tests.methods import support

pytestmark = pytest.mark.parametrize("name", sorted(registry.installed()))


def fitted(name, folder, **changes):
    method = registry.method_class(name)()
    trainer = replace(support.trainer(folder, epochs=2, max_images=32, batch_size=8), **changes)
    with seeded(0):  # As a run does.
        network = method.build(Variant(support.fresh().network))
    method.fit(network, trainer)
    return method, network, trainer


def test_a_method_leaves_its_inputs_alone_and_its_variants_export(name, tmp_path):
    method, source, trainer = (
        registry.method_class(name)(),
        Variant(support.fresh().network),
        support.trainer(tmp_path, max_images=16),
    )
    assert isinstance(method, Method)
    network = method.build(source)
    method.fit(network, trainer)
    trained = deepcopy(network)

    choices = method.choices(network)
    variant = method.extract(network, choices[-1], trainer)

    assert len(set(choices)) == len(choices)
    assert support.same_state(source.network, support.fresh().network)
    assert support.same_state(network, trained)
    assert not any(module.training for module in variant.network.modules())
    precision = getattr(method, "precision", "float32")
    content = Exporter(variant, support.FASHION, support.pixels(), {}).file(FileFormat(precision=precision))
    assert support.run_onnx(content, support.pixels(3)).shape == (3, 10)


def test_a_resumed_training_equals_an_uninterrupted_one(name, tmp_path):
    def interrupt(done, total):
        if done == total - 1:
            raise KeyboardInterrupt

    method, whole, trainer = fitted(name, tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        fitted(name, tmp_path / "broken", on_step=interrupt)
    steps = []
    _, resumed, _ = fitted(name, tmp_path / "broken", on_step=lambda done, total: steps.append(done))

    assert steps[0] > 1
    choice = method.choices(whole)[-1]
    ours, theirs = (method.extract(network, choice, trainer).network for network in (resumed, whole))
    assert torch.equal(ours(support.pixels()), theirs(support.pixels()))
