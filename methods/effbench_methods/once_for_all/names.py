"""The names of the spaces, for code that must start quickly."""

from effbench_methods.errors import MethodError

SPACES = ("small", "mobilenetv3-w1.0", "mobilenetv3-w1.2", "proxyless-w1.3", "resnet50")
MODELS = {f"ofa-{space}": space for space in SPACES}  # A supernet as a --model, which runs its largest subnet.


def check_space(name: str) -> None:
    if name not in SPACES:
        raise MethodError(f"Unknown space {name!r}. Choose from: {', '.join(SPACES)}.")
