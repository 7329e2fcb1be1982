"""Make the packaged Fashion-MNIST subset. Run `apt-get install dataset-fashion-mnist` first."""

import gzip
from pathlib import Path

import numpy as np

SOURCE = Path("/usr/share/datasets/fashion-mnist")
DESTINATION = Path(__file__).parents[1] / "bench/effbench/data/fashion_mnist/subset.npz"
CLASSES = ["T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"]
# Each split takes these positions, in file order, from every class of an original split.
SPLITS = {"train": ("train", slice(1000)), "validation": ("train", slice(1000, 1100)), "test": ("t10k", slice(200))}


def read_idx(name: str, header_bytes: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress((SOURCE / name).read_bytes()), np.uint8, offset=header_bytes)


def main() -> None:
    arrays = {"classes": np.array(CLASSES)}
    for split, (original, positions) in SPLITS.items():
        images = read_idx(f"{original}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28, 1)
        labels = read_idx(f"{original}-labels-idx1-ubyte.gz", 8)
        chosen = np.sort(np.concatenate([np.flatnonzero(labels == label)[positions] for label in range(len(CLASSES))]))
        arrays[f"{split}_images"], arrays[f"{split}_labels"] = images[chosen], labels[chosen]
    np.savez_compressed(DESTINATION, **arrays)


if __name__ == "__main__":
    main()
