"""What is known of a model, as plain data that can be kept and read again without torch."""

from dataclasses import dataclass

from effbench_methods.plain import Framing


@dataclass(frozen=True, slots=True, kw_only=True)
class Listing:
    """What a library says of one of its models."""

    name: str  # In full, such as timm/resnet18.a1_in1k.
    height: int
    width: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    framing: Framing
    class_count: int
    repository: str | None = None  # Of its published weights, on Hugging Face.
    url: str | None = None  # Of its published weights, where they are elsewhere.


@dataclass(frozen=True, slots=True, kw_only=True)
class Findings:
    """What building a network and reading its checkpoint show."""

    channels: int
    class_count: int | None  # That its weights were trained for: 0 if they have no head, None if there are none.
    has_batch_norm: bool = True
    digest: str = ""  # Of a factory's code and of what it returns.
    listing: Listing | None = None  # Where its weights are a library's published ones.
