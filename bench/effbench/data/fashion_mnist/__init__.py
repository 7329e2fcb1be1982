"""The Fashion-MNIST subset that comes with effbench."""

from pathlib import Path

NAME = "fashion-mnist-subset"
FILE = Path(__file__).parent / "subset.npz"
