"""Parquet files, laid out as Hugging Face data sets are."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow import parquet

from effbench import keys
from effbench.data.digests import content_digests
from effbench.data.labels import group_column, label_column
from effbench.data.source import UNSPLIT, Source, split_named
from effbench.errors import InputError

_ROWS_PER_READ = 64


class _Shard(NamedTuple):
    path: Path
    labels: list[Any]
    groups: list[Any]
    classes: list[str]


def read(root: Path, paths: Sequence[Path]) -> Source:
    every = {split: [_read_shard(path) for path in files] for split, files in _by_split(root, paths).items()}
    labels = {split: [label for shard in shards for label in shard.labels] for split, shards in every.items()}
    # Hugging Face marks the images of a hidden test split with -1.
    labels = {split: values for split, values in labels.items() if set(values) - {-1, None}}
    if not labels:
        raise InputError(f"No image in {root} has a label.")
    declared = [shard.classes for shards in every.values() for shard in shards if shard.classes]
    if any(names != declared[0] for names in declared):
        raise InputError(f"The files in {root} list different classes. Save all splits with one list of names.")
    groups = {split: [group for shard in every[split] for group in shard.groups] for split in labels}

    def place(split: str, row: int) -> str:
        for shard in every[split]:
            if row < len(shard.labels):
                break
            row -= len(shard.labels)
        return f"Row {row + 1} of {shard.path}"

    return Source(
        fingerprint=keys.digest({split: content_digests([shard.path for shard in every[split]]) for split in labels}),
        labels=labels,
        contents=lambda split: (content for shard in every[split] for content in _contents(shard.path)),
        place=place,
        classes=declared[0] if declared else (),
        groups={split: values for split, values in groups.items() if set(values) != {None}},
        notes=[f"Left out the {split} split, which has no labels." for split in every if split not in labels],
    )


def _by_split(root: Path, paths: Sequence[Path]) -> dict[str, list[Path]]:
    files: dict[str, list[Path]] = {}
    for path in paths:
        # The file's own name decides before its folders do.
        split = next(filter(None, map(split_named, reversed(path.relative_to(root).parts))), UNSPLIT)
        files.setdefault(split, []).append(path)
    if UNSPLIT in files and len(files) > 1:
        raise InputError(
            f"Cannot tell the split of {files[UNSPLIT][0]}. Start its name with train, validation or test."
        )
    for split, found in files.items():
        if len(parents := sorted({str(path.parent) for path in found})) > 1:
            what = "images" if split == UNSPLIT else f"a {split} split"
            raise InputError(f"Both {parents[0]} and {parents[1]} hold {what}. Give --data one of them.")
    return files


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is damaged, or is only a Git LFS pointer. Download it again. ({error})") from error


def _image_column(path: Path, schema: Any) -> str:
    for column in schema:
        is_image = pa.types.is_struct(column.type) and column.type.get_field_index("bytes") >= 0
        if is_image or pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type):
            return str(column.name)
    raise InputError(f"{path} has no column of encoded images. Its columns are: {', '.join(schema.names)}.")


def _read_shard(path: Path) -> _Shard:
    with _opened(path) as file:
        schema = file.schema_arrow
        _image_column(path, schema)
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
        declared = {name: about["names"] for name, about in features.items() if "names" in about}
        label, group = label_column(schema.names), group_column(schema.names)
        candidates = list(declared) if label is None else [schema.names[label]]
        if len(candidates) != 1 or pa.types.is_nested(schema.field(candidates[0]).type):
            raise InputError(
                f"{path} needs a column named label, with one class a row. It has {', '.join(schema.names)}."
            )
        labels = file.read(columns=candidates).column(0).to_pylist()
        groups = [None] * len(labels) if group is None else file.read(columns=[schema.names[group]])[0].to_pylist()
        return _Shard(
            path, labels, [name if name is None else str(name) for name in groups], declared.get(candidates[0], [])
        )


def _contents(path: Path) -> Iterator[bytes]:
    with _opened(path) as file:
        for batch in file.iter_batches(_ROWS_PER_READ, columns=[_image_column(path, file.schema_arrow)]):
            for cell in batch.column(0).to_pylist():
                yield (cell["bytes"] if isinstance(cell, dict) else cell) or b""
