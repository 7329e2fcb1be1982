"""Adaptive depth on the paper's backbones, on their checkpoints, and on modules that users write."""

import re
from dataclasses import replace

import onnx
import pytest
import timm
import torch
import torchvision
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from effbench import graph
from effbench_methods import backbones
from effbench_methods.adaptive_depth import AdaptiveDepth
from effbench_methods.adaptive_depth.network import AdaptiveNetwork
from effbench_methods.backbones import adaptive_checkpoints, downloads, libraries, weights
from effbench_methods.errors import MethodError
from effbench_methods.export import Exporter
from effbench_methods.interface import Variant
from effbench_methods.plain import FileFormat
from effbench_methods.training.loop import seeded
from tests.methods import support

IMAGENET = replace(support.CIFAR, height=224, width=224, classes=tuple(map(str, range(1000))))
# Of the official models: parameters, the super-net's multiply-adds, and those that each flag saves.
OFFICIAL = {
    "resnet50": (25_583_144, 4_089_184_256, [218_365_952, 436_731_904, 655_097_856, 218_365_952]),
    "resnet101": (44_602_920, 7_801_405_440, [218_365_952, 436_731_904, 2_402_025_472, 218_365_952]),
    "mobilenet_v2": (3_527_544, 300_774_272, [25_740_288, 10_988_544, 20_622_336, 22_692_096, 15_476_160]),
    "vit_b_16": (86_592_232, 17_563_828_224, [1_453_954_560] * 4),
    "swin_t": (28_302_562, 4_490_566_656, [376_320_000, 361_568_256, 1_062_577_152, 350_504_448]),
}
TIMM_NAMES = {
    "mobilenet_v2": "mobilenetv2_100",
    "vit_b_16": "vit_base_patch16_224",
    "swin_t": "swin_tiny_patch4_window7_224",
}
SMALL_TRANSFORMERS = {
    "torchvision-swin": lambda: torchvision.models.SwinTransformer([2, 2], 8, [2, 2], [1, 2], [4, 4], num_classes=10),
    "timm-swin": lambda: timm.models.SwinTransformer(
        28, 2, num_classes=10, embed_dim=8, depths=(2, 2), num_heads=(1, 2), window_size=7
    ),
    "torchvision-vit": lambda: torchvision.models.VisionTransformer(28, 7, 4, 2, 16, 32, num_classes=10),
}


def without_weights(name, library="torchvision"):
    with torch.device("meta"):
        return (
            torchvision.models.get_model(name)
            if library == "torchvision"
            else timm.create_model(TIMM_NAMES.get(name, name))
        )


def macs(network, images):
    with FlopCounterMode(display=False) as counter, nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
        network(images)
    return counter.get_total_flops() // 2


def on_fashion(*layers):
    return backbones.sized(nn.Sequential(*layers), support.FASHION)


@pytest.mark.parametrize("library", ["torchvision", "timm"])
@pytest.mark.parametrize("name", OFFICIAL)
def test_parameters_and_macs_are_those_of_the_official_models(name, library):
    parameters, super_macs, savings = OFFICIAL[name]
    network, image = AdaptiveNetwork(without_weights(name, library)), torch.empty(1, 3, 224, 224, device="meta")
    ladder = ["T" * skipped + "F" * (len(savings) - skipped) for skipped in range(len(savings) + 1)]

    assert sum(parameter.numel() for parameter in network.parameters()) == parameters
    assert [macs(network.extract(skips), image) for skips in ladder] == [
        super_macs - sum(savings[: skips.count("T")]) for skips in ladder
    ]


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("mobilenet_v2", {"features.0.1": 0, "features.1.conv.2": 0, "features.17.conv.3": 4, "features.18.1": 4}),
        ("swin_t", {"features.0.2": None, "features.2.norm": 1, "features.6.norm": 3, "norm": None}),
        ("vit_b_16", {"encoder.layers.encoder_layer_4.ln_1": 1, "encoder.ln": None}),
        ("resnet34", {"bn1": None, "layer2.0.downsample.1": None, "layer3.2.bn2": 2}),
    ],
)
def test_each_norm_follows_the_flag_that_it_does_in_the_official_models(name, flags):
    switches = AdaptiveNetwork(without_weights(name)).switches
    assert {norm: switches[norm].stage if norm in switches else None for norm in flags} == flags


def official_key(key, name):
    """The official name of a torchvision weight."""
    if name == "swin_t":
        return re.sub(r"^features\.(\d)", lambda m: f"features.{int(m[1]) - 1}" if int(m[1]) else "pre", key)
    if name != "mobilenet_v2" or key.startswith("classifier"):
        return key
    places = ["0", "1", *(f"{s}.{b}" for s, n in enumerate((2, 3, 4, 3, 3), start=2) for b in range(n)), "7", "8"]
    _, index, *path, tensor = key.split(".")
    if path[0] == "conv" and len(path) == 2:  # The projection, and its norm after it.
        last = 1 if index == "1" else 2
        path = ["conv", str(last), str(int(path[1]) - last)]
    return ".".join(["features", places[int(index)], *path[:-1], ["conv_layer", "norm"][int(path[-1])], tensor])


def official_checkpoint(network, name):
    checkpoint = {}
    for key, value in network.backbone.state_dict().items():
        official = official_key(re.sub(r"\.(full|skipping)\.", ".", key), name)
        checkpoint["_skip.".join(official.rsplit(".", 1)) if ".skipping." in key else official] = value
    return checkpoint


@pytest.mark.parametrize(
    ("name", "examples"),
    [
        ("resnet50", ["layer1.0.bn1_skip.weight", "layer4.1.bn3_skip.running_var", "layer1.0.downsample.1.bias"]),
        (
            "mobilenet_v2",
            ["features.0.norm_skip.weight", "features.6.2.conv.2.conv_layer.weight", "features.8.norm.bias"],
        ),
        ("vit_b_16", ["encoder.layers.encoder_layer_0.ln_1_skip.weight"]),
        ("swin_t", ["features.0.0.norm1_skip.weight", "features.1.norm_skip.weight", "pre.2.weight"]),
    ],
)
def test_every_official_key_finds_its_place(name, examples):
    plain = without_weights(name)
    checkpoint = official_checkpoint(AdaptiveNetwork(plain), name)

    ordinary, plain.skip_copies = adaptive_checkpoints.split(checkpoint)

    assert checkpoint.keys() >= set(examples)
    plain.load_state_dict(ordinary)
    assert AdaptiveNetwork(plain).came_adaptive


def test_an_official_checkpoint_gives_its_own_variants_without_training(tmp_path):
    spec, images = replace(IMAGENET, height=32, width=32), torch.rand(2, 3, 32, 32)
    published = support.scramble_norms(AdaptiveNetwork(support.fresh("torchvision/mobilenet_v2", spec).network)).eval()
    torch.save({"model": official_checkpoint(published, "mobilenet_v2"), "epoch": 299}, tmp_path / "official.pth")
    source = Variant(weights.load_pretrained("torchvision/mobilenet_v2", spec, tmp_path / "official.pth"))
    method = AdaptiveDepth(training="none", reestimate_norms=False)

    network = method.build(source)

    assert len(method.choices(network)) == 32
    assert torch.equal(source.network(images), published(images, "FFFFF"))
    assert torch.equal(network.extract("TFTFT")(images), published(images, "TFTFT"))
    with pytest.raises(MethodError, match="mandatory_share"):
        AdaptiveDepth(mandatory_share=0.2).build(source)


@pytest.mark.parametrize("name", ["resnet18", "resnet50", "mobilenetv2_100", "vit_tiny_patch16_224"])
def test_a_pretrained_network_converted_and_exported_gives_timms_logits(name):
    listing = libraries.look_up(name)
    try:
        path = downloads.downloaded(listing) or downloads.download(listing)
    except MethodError as error:
        pytest.skip(str(error))
    spec = replace(IMAGENET, mean=listing.mean, std=listing.std)
    pixels = nn.functional.interpolate(support.pixels(2), 224, mode="bilinear").expand(-1, 3, -1, -1).contiguous()
    network = AdaptiveNetwork(weights.load_published(name, spec, path))

    content = Exporter(Variant(network.extract("F" * len(network.stages))), spec, pixels, {}).file(FileFormat())

    theirs = timm.create_model(name, checkpoint_path=path).eval()
    expected = theirs(torchvision.transforms.functional.normalize(pixels, listing.mean, listing.std))
    torch.testing.assert_close(support.run_onnx(content, pixels), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", SMALL_TRANSFORMERS)
def test_a_transformer_trains_and_exports_in_every_precision(name, tmp_path):
    with seeded(0):
        plain = on_fashion(nn.Conv2d(1, 3, 1), SMALL_TRANSFORMERS[name]())
    method, trainer = AdaptiveDepth(feature_stages=(1,)), support.trainer(tmp_path, max_images=48, adam_rate=1e-2)
    network = method.build(Variant(plain))
    method.fit(network, trainer)
    variant = method.extract(network, "TF", trainer)
    exporter = Exporter(variant, support.FASHION, support.pixels(), {})
    expected = network((support.pixels(5) - 0.29) / 0.35, "TF")

    norms = [switch for switch in network.switches.values() if isinstance(switch.full, nn.LayerNorm)]
    assert len(norms) >= 4
    assert not any(support.same_state(norm.full, norm.skipping) for norm in norms)
    for precision, tolerance in {"float32": 1e-5, "float16": 1e-2, "int8": 0.1}.items():
        content = exporter.file(FileFormat(precision=precision, int8_scheme="u8s7" if precision == "int8" else None))
        error = (support.run_onnx(content, support.pixels(5)) - expected).abs().max() / expected.abs().max()
        assert error < tolerance, precision
        assert graph.census(onnx.load_from_string(content), (1, 1, 28, 28)).macs == macs(
            variant.network, support.pixels(1)
        )
    assert sum(node.op_type == "Shape" for node in exporter.model(FileFormat()).graph.node) <= 1  # For a class token.


def test_stochastic_depth_is_off_in_a_stage_that_skips():
    swin = torchvision.models.SwinTransformer([2, 2], 8, [4, 4], [1, 2], [4, 4], stochastic_depth_prob=0.9)
    network, images = AdaptiveNetwork(on_fashion(nn.Conv2d(1, 3, 1), swin)).train(), support.pixels()
    with seeded(0):
        assert torch.equal(network(images, "TT"), network(images, "TT"))
        assert not torch.equal(network(images, "FF"), network(images, "FF"))


class Block(nn.Module):
    def __init__(self, combine=torch.add):
        super().__init__()
        self.body, self.combine = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1), nn.GroupNorm(2, 4)), combine

    def forward(self, x, gain=1.0):
        return self.combine(x, gain * self.body(x))


class Own(nn.Module):
    image_shape = (1, 28, 28)

    def __init__(self, ending=lambda self, x: x):
        super().__init__()
        self.later = nn.ModuleList(Block() for _ in range(3))  # Declared out of running order.
        self.stem, self.first, self.second, self.head = nn.Conv2d(1, 4, 3), Block(), Block(), nn.Linear(4, 10)
        self.ending = ending

    def forward(self, x):
        x = nn.functional.max_pool2d(self.second(self.first(self.stem(x))), 2)
        for block in self.later:
            x = block(x, gain=0.5)
        return self.head(self.ending(self, x).mean((2, 3)))


def test_stages_are_found_in_a_users_own_module_however_it_holds_its_blocks():
    plain, images = Own().requires_grad_(False), support.pixels(2)
    network = AdaptiveNetwork(plain)

    assert [stage.blocks for stage in network.stages] == [["first", "second"], ["later.0", "later.1", "later.2"]]
    assert torch.equal(network(images, "FF"), plain(images))
    del plain.later[2]
    assert torch.equal(network.extract("FT")(images), plain(images))


def test_many_stages_give_a_number_of_variants_that_can_be_measured():
    stages = (layer for _ in range(10) for layer in (Block(), Block(), nn.ReLU()))
    method = AdaptiveDepth()
    choices = method.choices(method.build(Variant(on_fashion(nn.Conv2d(1, 4, 3), *stages))))
    assert (len(choices), choices[0], choices[-1]) == (20, "F" * 10, "T" * 10)


@pytest.mark.parametrize(
    ("network", "reason"),
    [
        (on_fashion(nn.Flatten(), nn.Linear(784, 10)), "residual stage"),
        (on_fashion(nn.Conv2d(1, 4, 3), Block(torch.mul), Block(torch.mul)), "residual stage"),
        (on_fashion(nn.Conv2d(1, 4, 3), Block(lambda _, y: y + 1), Block(lambda _, y: y + 1)), "residual stage"),
        (on_fashion(nn.Conv2d(1, 4, 3), *[Block()] * 2), "residual stage"),
        (Own(lambda _, x: x if x.sum() > 0 else -x), "must not depend on the values"),
        (Own(lambda self, x: x + self.second.body[0].bias.sum()), "not reach into them"),
    ],
    ids=["no blocks", "gates", "no shortcut", "one block twice", "branches on values", "reads a block"],
)
def test_a_module_that_cannot_skip_is_refused_with_the_reason(network, reason):
    with pytest.raises(MethodError, match=reason):
        AdaptiveDepth().build(Variant(network))
