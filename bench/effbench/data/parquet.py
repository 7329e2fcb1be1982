"""A folder of parquet files, laid out as Hugging Face data sets are."""

import io
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image, ImageOps
from pyarrow import parquet

from effbench import keys
from effbench.errors import InputError
from effbench_devices.files import sha256_of

_SPLIT_WORDS = {
    "train": {"train", "training"},
    "validation": {"validation", "valid", "val", "dev"},
    "test": {"test", "testing", "eval"},
}
_LABEL_COLUMNS = ("label", "labels", "fine_label", "class", "target")
_MAX_CLASSES = 100_000
_MAX_PIXELS = 100_000_000


class ParquetFolder:
    def __init__(self, folder: Path) -> None:
        self._files = _find_files(folder)
        self.fingerprint = keys.digest({split: sha256_of(*paths) for split, paths in self._files.items()})
        read = {split: [_read_labels(path) for path in paths] for split, paths in self._files.items()}
        # Hugging Face marks the images of a hidden test split with -1.
        values = {split: [value for labels, _ in files for value in labels] for split, files in read.items()}
        values = {split: labels for split, labels in values.items() if set(labels) - {-1, None}}
        if not values:
            raise InputError(f"No image in {folder} has a label.")
        declared = [names for files in read.values() for _, names in files if names]
        if any(names != declared[0] for names in declared):
            raise InputError(f"The files in {folder} list different classes. Save all splits with one list of names.")
        self.classes, numbers = _number_classes(folder, values, declared[0] if declared else None)
        self.labels: Mapping[str, NDArray[np.int64]] = {
            split: np.array([numbers[value] for value in labels], np.int64) for split, labels in values.items()
        }

    def pictures(self, split: str) -> Iterator[Image.Image]:
        for path in self._files[split]:
            with _opened(path) as file:
                batches = file.iter_batches(batch_size=256, columns=[_image_column(path, file.schema_arrow)])
                cells = (cell for batch in batches for cell in batch.column(0).to_pylist())
                for row, cell in enumerate(cells, start=1):
                    yield _decode(cell["bytes"] if isinstance(cell, dict) else cell, f"Row {row} of {path}")


def _find_files(folder: Path) -> dict[str, list[Path]]:
    files: dict[str, list[Path]] = {}
    for path in sorted(path for depth in range(3) for path in folder.glob("*/" * depth + "*")):
        parts = path.relative_to(folder).parts
        if path.suffix.lower() != ".parquet" or any(part.startswith(".") for part in parts):
            continue
        # The file's own name decides before its folders do.
        words = (set(re.split(r"[^a-z]+", part.lower())) for part in reversed(parts))
        splits = next(filter(None, ([s for s, names in _SPLIT_WORDS.items() if names & seen] for seen in words)), [])
        if len(splits) != 1:
            raise InputError(f"Cannot tell the split of {path}. Start its name with train, validation or test.")
        files.setdefault(splits[0], []).append(path)
    if not files:
        raise InputError(f"{folder} holds no parquet files. It needs some like train-00000.parquet and test.parquet.")
    for split, paths in files.items():
        if len(parents := sorted({str(path.parent) for path in paths})) > 1:
            raise InputError(f"Both {parents[0]} and {parents[1]} hold a {split} split. Give --data one of them.")
    return files


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with parquet.ParquetFile(path) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is damaged, or is only a Git LFS pointer. Download it again. ({error})") from error


def _image_column(path: Path, schema: Any) -> str:
    for column in schema:
        is_image = pa.types.is_struct(column.type) and column.type.get_field_index("bytes") >= 0
        if is_image or pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type):
            return str(column.name)
    raise InputError(f"{path} has no column of encoded images. Its columns are: {', '.join(schema.names)}.")


def _read_labels(path: Path) -> tuple[list[Any], list[str] | None]:
    """The label column's values, and the class names if the file declares them."""
    with _opened(path) as file:
        schema = file.schema_arrow
        _image_column(path, schema)
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
        declared = {name: about["names"] for name, about in features.items() if "names" in about}
        named = [name for wanted in _LABEL_COLUMNS for name in schema.names if name.strip().lower() == wanted]
        candidates = named[:1] or list(declared)
        if len(candidates) != 1 or pa.types.is_nested(schema.field(candidates[0]).type):
            raise InputError(
                f"{path} needs a column named label, with one class a row. It has {', '.join(schema.names)}."
            )
        return file.read(columns=candidates).column(0).to_pylist(), declared.get(candidates[0])


def _number_classes(
    folder: Path, values: Mapping[str, list[Any]], names: list[str] | None
) -> tuple[tuple[str, ...], dict[Any, int]]:
    """The class names, and the class number of each label value."""
    seen = {value for labels in values.values() for value in labels}
    numbers: dict[Any, int]
    if all(isinstance(value, str) for value in seen):
        names = names or sorted(seen)
        numbers = {name: number for number, name in enumerate(names)}
    else:
        whole = [int(value) for value in seen if isinstance(value, int | float) and 0 <= value < _MAX_CLASSES]
        names = names or [str(number) for number in range(max(whole, default=0) + 1)]
        numbers = {number: number for number in range(len(names))}
    for split, labels in values.items():
        for row, value in enumerate(labels, start=1):
            if value not in numbers:
                raise InputError(
                    f"Row {row} of the {split} split in {folder} has the label {value!r}, which is not one of its "
                    f"{len(names)} classes. Correct or remove that row."
                )
    return tuple(names), numbers


def _decode(content: bytes | None, where: str) -> Image.Image:
    try:
        picture = Image.open(io.BytesIO(content or b""))
        if picture.width * picture.height > _MAX_PIXELS:
            raise Image.DecompressionBombError
        ImageOps.exif_transpose(picture, in_place=True)
        picture.load()
    except Image.DecompressionBombError as error:
        raise InputError(f"{where} has more than {_MAX_PIXELS:,} pixels. Scale it down.") from error
    except (OSError, ValueError, SyntaxError) as error:
        raise InputError(f"{where} holds no readable image. Correct or remove that row.") from error
    return picture
