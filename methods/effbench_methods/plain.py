"""What the caller tells the methods, as plain data that needs no torch."""

from dataclasses import dataclass
from typing import Literal, get_args

from effbench_methods.errors import MethodError

DIFFICULTY_BINS = 10  # Of the histograms of 1 - p(true class).

Schedule = Literal["one-cycle", "steps", "cosine"]
Int8Scheme = Literal["u8s8", "u8s7", "s8s8", "s8s8-symmetric"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Framing:
    """How a picture of any size becomes a network's input."""

    interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    crop_share: float | None = None  # Of the shorter side, around the centre. None squeezes the whole picture in.


@dataclass(frozen=True, slots=True, kw_only=True)
class ImageSpec:
    """A classifier's inputs and outputs. Networks see (pixel / 255 - mean) / std."""

    channels: int
    height: int
    width: int
    classes: tuple[str, ...]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    framing: Framing = Framing()


@dataclass(frozen=True, slots=True, kw_only=True)
class FileFormat:
    """One kind of file that a device runs."""

    container: Literal["onnx", "pt2"] = "onnx"
    precision: str = "float32"  # Or float16, int8, or like w4a4 for a network that holds its own integers.
    int8_scheme: Int8Scheme | None = None

    @property
    def is_learned(self) -> bool:
        return self.precision.startswith("w")


@dataclass(frozen=True, slots=True, kw_only=True)
class Recipe:
    """How the training loop runs."""

    epochs: int
    batch_size: int = 128
    peak_rate: float = 0.3  # Of SGD.
    muon_rate: float = 0.035  # Of the convolutions, as a share of their norm. 0 leaves them to SGD.
    adam_rate: float = 0.0  # Above 0, AdamW takes the place of SGD and Muon.
    tune_reference: bool = False  # Fine-tune even the ordinary network, whose weights were trained on other images.
    fine_tune_share: float = 0.1  # Of the rates, when the weights are already trained.
    weight_decay: float = 5e-4  # Of SGD.
    decay_norms: bool = False  # And biases.
    nesterov: bool = True
    schedule: Schedule = "one-cycle"
    drops: tuple[float, ...] = ()  # For "steps": the shares of the training after which the rate falls tenfold.
    label_smoothing: float = 0.1
    teacher_share: float = 0.0  # Of the loss, that is learned from the run's reference in place of the labels.
    shift_px: int | None = None  # None: a sixteenth of the image's side, or for photos a random zoom.
    flip: bool | None = None  # None: colour images only, as grey ones are often digits or letters.
    alternate_flips: bool = True  # Otherwise at random.
    max_images: int | None = None
    epoch_share: float = 1.0  # Of the images that each epoch draws afresh.
    bfloat16: bool | None = None  # None: where the hardware has it.
    seed: int = 0

    def __post_init__(self) -> None:
        rules = {
            "epochs must be 0 or more": self.epochs >= 0,
            "batch_size must be 2 or more": self.batch_size >= 2,
            "peak_rate and fine_tune_share must be above 0": self.peak_rate > 0 and self.fine_tune_share > 0,
            "muon_rate must be from 0 to below 1": 0 <= self.muon_rate < 1,
            "adam_rate must be from 0 to below 1": 0 <= self.adam_rate < 1,
            "weight_decay must be 0 or more": self.weight_decay >= 0,
            f"schedule must be one of {', '.join(get_args(Schedule))}": self.schedule in get_args(Schedule),
            "drops must lie between 0 and 1": all(0 < drop < 1 for drop in self.drops),
            "label_smoothing must be from 0 to below 1": 0 <= self.label_smoothing < 1,
            "teacher_share must be from 0 to 1": 0 <= self.teacher_share <= 1,
            "shift_px must be 0 or more": self.shift_px is None or self.shift_px >= 0,
            "max_images must be 2 or more": self.max_images is None or self.max_images >= 2,
            "epoch_share must be above 0, and at most 1": 0 < self.epoch_share <= 1,
            "seed must be from 0 to 2**31": 0 <= self.seed <= 2**31,
        }
        for rule, holds in rules.items():
            if not holds:
                raise MethodError(f"In the training settings, {rule}.")
