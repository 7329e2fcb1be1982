"""The Fashion-MNIST subset that comes with effbench."""

from pathlib import Path

FILE = Path(__file__).parent / "subset.npz"
