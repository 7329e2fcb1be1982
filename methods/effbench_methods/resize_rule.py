"""The text in an exported file's `resize` metadata, which tells whoever deploys it how to prepare a picture."""

import re
from typing import Any

from effbench_methods.plain import Framing, ImageSpec

_RULE = re.compile(
    r"(bilinear|bicubic), to \d+ x \d+ \(width x height\), (?:without cropping|from the central (0\.\d+|1\.0) of .*)"
)


def describe(spec: ImageSpec) -> str:
    share = spec.framing.crop_share
    part = f"from the central {float(share)} of the largest part of that shape" if share else "without cropping"
    return f"{spec.framing.interpolation}, to {spec.width} x {spec.height} (width x height), {part}"


def parse(text: str) -> Framing | None:
    """None for a rule that this version does not know."""
    found: Any = _RULE.fullmatch(text)
    return Framing(interpolation=found[1], crop_share=float(found[2] or 0) or None) if found else None
