import csv
import io
import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
from PIL import Image
from pyarrow import parquet
from typer.testing import CliRunner

from effbench.cli import app
from tests.methods.support import fashion


def bench(*arguments):
    """The command, in this process."""
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)


def bench_process(*arguments, python_options=(), **options):
    command = [sys.executable, *python_options, "-m", "effbench", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def read_rows(folder, name="results.csv"):
    with (folder / name).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def by_variant(folder):
    return {row["variant"]: row for row in read_rows(folder)}


def stamps(folder, pattern="records/*"):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob(pattern)}


def encode(pixels, **options):
    content = io.BytesIO()
    Image.fromarray(np.squeeze(pixels)).save(content, **{"format": "png", **options})
    return content.getvalue()


def write_parquet(path, pictures, labels, names=None, columns=("image", "label")):
    cells = [
        {"bytes": picture if isinstance(picture, bytes) else encode(picture), "path": None} for picture in pictures
    ]
    table = pa.table(dict(zip(columns, (cells, list(labels)), strict=True)))
    if names:
        features = {columns[1]: {"names": names, "_type": "ClassLabel"}}
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(table, path)


def small_fashion(folder, **counts):
    """A parquet folder with that many images in each split."""
    for split, count in (counts or {"train": 160, "test": 50}).items():
        images, labels = fashion(split)
        write_parquet(folder / f"{split}-00000.parquet", images[:count], labels[:count].tolist(), list("abcdefghij"))
    return folder
