"""Reads the `net.config` files that describe published subnets."""

from itertools import pairwise
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import msgspec

from effbench_methods.errors import MethodError
from effbench_methods.once_for_all.blocks import Activation, Block

T = TypeVar("T")
Width = Annotated[int, msgspec.Meta(ge=1, le=100_000)]

_LIMIT_BYTES = 1_000_000
_MAX_PARAMS = 200_000_000


class _Layer(msgspec.Struct, kw_only=True):
    in_channels: Width
    out_channels: Width
    kernel_size: Literal[1, 3, 5, 7, 9, 11]
    stride: Literal[1, 2]
    act_func: Activation
    groups: Literal[1] | None = None


class _Conv(_Layer, kw_only=True):
    use_bn: bool
    # Other values would be another network, which must not be timed as this one.
    dilation: Literal[1] = 1
    ops_order: Literal["weight_bn_act"] = "weight_bn_act"
    bias: bool = False


class _Inverted(_Layer, kw_only=True, tag_field="name", tag="MBConvLayer"):
    expand_ratio: Annotated[float, msgspec.Meta(gt=0, le=100)]
    mid_channels: Width | None = None
    use_se: bool = False


class _OldInverted(_Inverted, tag="MBInvertedConvLayer"):
    pass


class _Absent(msgspec.Struct, tag_field="name", tag="ZeroLayer"):
    pass


class _Residual(msgspec.Struct):
    conv: _Inverted | _OldInverted | _Absent | None = None
    mobile_inverted_conv: _Inverted | _OldInverted | _Absent | None = None
    shortcut: dict[str, object] | None = None


class _Linear(msgspec.Struct):
    in_features: Width
    out_features: Width


class _Network(msgspec.Struct):
    name: Literal["MobileNetV3", "ProxylessNASNets"]
    first_conv: _Conv
    blocks: list[_Residual]
    classifier: _Linear
    final_expand_layer: _Conv | None = None
    feature_mix_layer: _Conv | None = None


class _Run(msgspec.Struct):
    image_size: Annotated[int, msgspec.Meta(ge=1, le=8192)]


def read_blocks(path: Path) -> list[Block]:
    network = _read(path, _Network, "the net.config of a MobileNetV3 or ProxylessNAS subnet")
    body = [_conv(network.first_conv), *filter(None, map(_inverted, network.blocks))]
    head = [_conv(layer) for layer in (network.final_expand_layer, network.feature_mix_layer) if layer]
    pooled = len(head) - (network.name == "MobileNetV3" and network.feature_mix_layer is not None)
    body, head = body + head[:pooled], head[pooled:]
    classifier = Block("linear", network.classifier.in_features, network.classifier.out_features)
    blocks = [*body, Block("pool", body[-1].outputs, body[-1].outputs), *head, classifier]
    for number, (before, block) in enumerate(pairwise(blocks), start=2):
        if block.inputs != before.outputs or (block.residual and (block.stride, block.outputs) != (1, block.inputs)):
            raise MethodError(f"In {path}, layer {number} does not fit the one before it or its own shortcut.")
    if blocks[0].inputs not in (1, 3) or sum(block.params for block in blocks) > _MAX_PARAMS:
        raise MethodError(f"{path} must take grey or RGB images, and have {_MAX_PARAMS:,} parameters at most.")
    return blocks


def published_side(path: Path) -> int | None:
    """From the run.config that was published beside it."""
    beside = path.with_name(path.name.replace("net.config", "run.config"))
    return _read(beside, _Run, "a run.config").image_size if beside != path and beside.is_file() else None


def _conv(layer: _Conv) -> Block:
    sizes = layer.in_channels, layer.out_channels, layer.kernel_size, layer.stride
    return Block("conv", *sizes, activation=layer.act_func, norm=layer.use_bn or layer.bias)  # A bias costs the same.


def _inverted(block: _Residual) -> Block | None:
    if not isinstance(layer := block.conv or block.mobile_inverted_conv, _Inverted):
        if layer is None:
            raise MethodError("A block of the net.config has neither conv nor mobile_inverted_conv. Copy it again.")
        return None
    mid = 0 if layer.expand_ratio == 1 else layer.mid_channels or max(1, round(layer.in_channels * layer.expand_ratio))
    sizes = layer.in_channels, layer.out_channels, layer.kernel_size, layer.stride, mid
    return Block("inverted", *sizes, layer.act_func, excited=layer.use_se, residual=block.shortcut is not None)


def _read(path: Path, kind: type[T], what: str) -> T:
    try:
        if path.stat().st_size > _LIMIT_BYTES:
            raise MethodError(f"{path} is larger than {_LIMIT_BYTES:,} bytes, so it is not {what}.")
        return msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise MethodError(f"{path} is damaged, or is not {what} ({error}).") from error
