"""Data sets by name or path."""

from pathlib import Path

from effbench.data.dataset import Dataset
from effbench.errors import InputError

DEFAULT = "fashion-mnist-subset"


def open_dataset(data: str | Path | None, pretrained: bool) -> Dataset:
    """`pretrained` says that the model has already seen the training images, so none of them can validate it."""
    if data is None or data == DEFAULT:
        from effbench.data.fashion_mnist import FashionSubset

        return Dataset(DEFAULT, FashionSubset(), pretrained)
    path = Path(data)
    if not path.is_dir():
        problem = "is not a folder" if path.exists() else "does not exist"
        raise InputError(f"The data {path} {problem}. Choose {DEFAULT}, or a folder of Hugging Face parquet files.")
    from effbench.data.parquet import ParquetFolder

    return Dataset(path.resolve().name, ParquetFolder(path), pretrained)
