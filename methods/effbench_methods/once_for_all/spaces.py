"""The five spaces. Slots are named as the official checkpoints name their layers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

from effbench_methods.once_for_all.blocks import Activation, Block, div8
from effbench_methods.once_for_all.names import check_space
from effbench_methods.once_for_all.space import Gate, Gene, Images, Slot, Space

IMAGENET = Images(3, 224, 224, 1000)
_FASHION_MNIST = Images(1, 28, 28, 10)  # The packaged images.
_ALWAYS = Gate()


def usual_images(name: str) -> Images:
    return _FASHION_MNIST if name == "small" else IMAGENET


@cache
def space(name: str, images: Images | None = None) -> Space:
    check_space(name)
    images = images or usual_images(name)
    # 20, 24 and 28 pixels in the small space, and 160 to 224 by 16 in the others. Other images keep those shares.
    count, step_px = (3, round(images.height / 7.5)) if name == "small" else (5, round(images.height / 14))
    plan = _Plan(images, sorted({max(1, images.height - steps * step_px) for steps in range(count)}))
    _DESIGNS[name](plan)
    return Space(name, images, tuple(plan.genes), tuple(plan.slots))


class _Stage(NamedTuple):
    width: int
    stride: int
    activation: Activation = "relu"
    excited: bool = False
    elastic_depth: bool = True


class _Plan:
    def __init__(self, images: Images, resolutions: Sequence[int]) -> None:
        self.images, self.width = images, images.channels  # `width` is that of the latest block.
        self.genes = [Gene("r", tuple(resolutions))]
        self.slots: list[Slot] = []

    def gene(self, letter: str, values: Sequence[Any], gate: Gate = _ALWAYS) -> int:
        self.genes.append(Gene(letter, tuple(values), gate))
        return len(self.genes) - 1

    def slot(self, name: str, block: Callable[..., Block], *genes: int, gate: Gate = _ALWAYS) -> None:
        """A name that ends in an underscore is numbered."""
        number = sum(slot.name.startswith(name) for slot in self.slots) if name.endswith("_") else ""
        self.slots.append(Slot(f"{name}{number}", block, genes, gate))

    def fixed(self, name: str, kind: Any, outputs: int, **details: Any) -> None:
        block = Block(kind, self.width, outputs, **details)
        self.slot(name, lambda: block)
        self.width = outputs

    def inverted_stages(
        self,
        stages: Sequence[_Stage],
        kernels: Sequence[int] = (3, 5, 7),
        expansions: Sequence[int] = (3, 4, 6),
        depths: Sequence[int] = (2, 3, 4),
        eps: float = 1e-5,
    ) -> None:
        for stage in stages:
            depth = self.gene("d", depths) if stage.elastic_depth else None
            for position in range(depths[-1] if depth else 1):
                gate = Gate(depth, max(0, position + 1 - depths[0])) if depth else _ALWAYS
                stride = 1 if position else stage.stride
                block = Block("inverted", self.width, stage.width, stride=stride, eps=eps, excited=stage.excited)
                block = replace(block, activation=stage.activation, residual=stride == 1 and self.width == stage.width)
                genes = self.gene("k", kernels, gate), self.gene("e", expansions, gate)
                self.slot("blocks_", partial(_inverted, block), *genes, gate=gate)
                self.width = stage.width


@cache
def _inverted(block: Block, kernel: int, expansion: int) -> Block:
    return replace(block, kernel=kernel, mid=div8(block.inputs * expansion))


def _small(plan: _Plan) -> None:
    plan.fixed("first_conv", "conv", 16, kernel=3, stride=2)
    plan.inverted_stages([_Stage(16, 1), _Stage(24, 2), _Stage(40, 2)], (3, 5), (2, 3, 4), (1, 2, 3))
    plan.fixed("feature_mix_layer", "conv", 128)
    plan.fixed("pool", "pool", 128)
    plan.fixed("classifier", "linear", plan.images.classes)


def _mobilenet_v3(multiplier: float, plan: _Plan) -> None:
    stem, a, b, c, d, e, expanded, mixed = (div8(multiplier * base) for base in (16, 24, 40, 80, 112, 160, 960, 1280))
    plan.fixed("first_conv", "conv", stem, kernel=3, stride=2, activation="h_swish")
    plan.fixed("blocks_", "inverted", stem, kernel=3, residual=True)
    hard = [_Stage(c, 2, "h_swish"), _Stage(d, 1, "h_swish", True), _Stage(e, 2, "h_swish", True)]
    plan.inverted_stages([_Stage(a, 2), _Stage(b, 2, excited=True), *hard])
    plan.fixed("final_expand_layer", "conv", expanded, activation="h_swish")
    plan.fixed("pool", "pool", expanded)
    plan.fixed("feature_mix_layer", "conv", mixed, activation="h_swish", norm=False)
    plan.fixed("classifier", "linear", plan.images.classes, dropout=0.1)


def _proxyless(multiplier: float, plan: _Plan) -> None:
    stem, first, *widths, last, mixed = (div8(multiplier * base) for base in (32, 16, 24, 40, 80, 96, 192, 320, 1280))
    plan.fixed("first_conv", "conv", stem, kernel=3, stride=2, activation="relu6", eps=1e-3)
    plan.fixed("blocks_", "inverted", first, kernel=3, activation="relu6", eps=1e-3)
    stages = [_Stage(width, stride, "relu6") for width, stride in zip(widths, (2, 2, 2, 1, 2), strict=True)]
    plan.inverted_stages([*stages, _Stage(last, 1, "relu6", elastic_depth=False)], eps=1e-3)
    plan.fixed("feature_mix_layer", "conv", mixed, activation="relu6", eps=1e-3)
    plan.fixed("pool", "pool", mixed)
    plan.fixed("classifier", "linear", plan.images.classes, dropout=0.1)


def _resnet50(plan: _Plan) -> None:
    multipliers, (channels, _, _, classes) = (0.65, 0.8, 1.0), plan.images

    def inner(multiplier: float) -> int:
        return div8(div8(64 * multiplier) // 2)

    stem_depth, stem, width = plan.gene("d", (0, 2)), plan.gene("w", multipliers), plan.gene("w", multipliers)
    plan.slot("input_stem_", lambda w: Block("conv", channels, inner(w), 3, 2), stem)
    deep = Gate(stem_depth, 1)
    plan.slot("input_stem_", lambda w: Block("conv", inner(w), inner(w), 3, residual=True), stem, gate=deep)
    plan.slot("input_stem_", lambda v, w: Block("conv", inner(v), div8(64 * w), 3), stem, width)
    plan.slot("max_pool", lambda w: Block("max-pool", div8(64 * w), div8(64 * w), 3, 2), width)
    before = 64
    for base, least, stride in ((256, 2, 1), (512, 2, 2), (1024, 4, 2), (2048, 2, 2)):
        depth, earlier, width = plan.gene("d", (0, 1, 2)), width, plan.gene("w", multipliers)
        for position in range(least + 2):
            gate = Gate(depth, max(0, position + 1 - least))
            genes = [width, plan.gene("e", (0.2, 0.25, 0.35), gate), *([] if position else [earlier])]
            plan.slot("blocks_", partial(_bottleneck, before, base, stride), *genes, gate=gate)
        before = base
    plan.slot("pool", lambda w: Block("pool", div8(2048 * w), div8(2048 * w)), width)
    plan.slot("classifier", lambda w: Block("linear", div8(2048 * w), classes), width)


def _bottleneck(before: int, base: int, stride: int, width: float, expansion: float, earlier: float = 0) -> Block:
    """`earlier` is the width of the stage before, which only a stage's first block is given."""
    outputs = div8(base * width)
    inputs, stride = (div8(before * earlier), stride) if earlier else (outputs, 1)
    return Block("bottleneck", inputs, outputs, 3, stride, div8(round(outputs * expansion)), residual=not earlier)


_DESIGNS: dict[str, Callable[[_Plan], None]] = {
    "small": _small,
    "mobilenetv3-w1.0": partial(_mobilenet_v3, 1.0),
    "mobilenetv3-w1.2": partial(_mobilenet_v3, 1.2),
    "proxyless-w1.3": partial(_proxyless, 1.3),
    "resnet50": _resnet50,
}
