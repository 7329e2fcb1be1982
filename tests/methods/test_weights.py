import argparse
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from effbench_methods import backbones
from effbench_methods.backbones.weights import load_pretrained
from effbench_methods.errors import MethodError
from tests.methods import support


@pytest.fixture(scope="module")
def original():
    return support.scramble_norms(support.fresh("resnet20").network).eval()


@pytest.mark.parametrize(
    ("name", "params"), [("resnet20", 269_722), ("resnet32", 464_154), ("resnet44", 658_586), ("resnet56", 853_018)]
)
def test_the_cifar_resnets_have_their_published_sizes(name, params):
    assert sum(parameter.numel() for parameter in backbones.create(name, support.CIFAR).parameters()) == params


@pytest.mark.parametrize("prefix", ["", "module.", "_orig_mod.", "module._orig_mod.", "_orig_mod.module."])
@pytest.mark.parametrize("form", ["bare.pt", "nested.pth", "weights.SafeTensors"])
def test_weights_load_as_people_save_them(original, tmp_path, prefix, form):
    state, path = {prefix + key: value for key, value in original.state_dict().items()}, tmp_path / form
    if form == "weights.SafeTensors":
        save_file(state, path)
    else:
        torch.save(state if form == "bare.pt" else {"state_dict": state, "args": argparse.Namespace(lr=0.1)}, path)

    assert torch.equal(load_pretrained("resnet20", support.FASHION, path)(support.pixels()), original(support.pixels()))


def test_weights_of_another_model_are_refused_and_the_right_one_is_named(original, tmp_path):
    torch.save(original.state_dict(), tmp_path / "w.pt")
    with pytest.raises(MethodError, match=r"lacks layer1\.3\.conv1\.weight.* fits --model resnet20"):
        load_pretrained("resnet56", support.FASHION, tmp_path / "w.pt")
    with pytest.raises(MethodError, match=r"other shapes for conv1\.weight"):
        load_pretrained("resnet20", support.CIFAR, tmp_path / "w.pt")


@pytest.mark.parametrize("new_head", [False, True])
def test_a_file_with_no_matching_key_is_refused_with_the_keys_that_it_lacks(tmp_path, new_head):
    torch.save({"encoder.weight": torch.ones(1)}, tmp_path / "w.pt")
    with pytest.raises(MethodError, match=r"it lacks conv1\.weight, bn1\.weight, bn1\.bias and \d+ more"):
        load_pretrained("resnet20", support.FASHION, tmp_path / "w.pt", new_head)


def test_a_checkpoint_cannot_run_code(tmp_path):
    class Touches:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"state_dict": Touches()}, tmp_path / "w.pt")
    with pytest.raises(MethodError, match="Save the weights alone"):
        load_pretrained("resnet20", support.FASHION, tmp_path / "w.pt")
    assert not (tmp_path / "ran").exists()


def test_the_published_checkpoint_loads_alike_from_both_formats(public_data):
    legacy, safe = (
        load_pretrained("resnet20", support.CIFAR, public_data / "checkpoints" / name)
        for name in ("resnet20-12fca82f.th", "resnet20.safetensors")
    )
    assert support.same_state(legacy, safe)
