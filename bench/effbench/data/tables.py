"""CSV and TSV files of paths and labels, as spreadsheets save them."""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from effbench.data.labels import column_named, group_column, label_column, read_text
from effbench.data.picture_files import Entry, source_of
from effbench.data.pictures import SUFFIXES as PICTURE_SUFFIXES
from effbench.data.source import UNSPLIT, Source, is_hidden, some, split_named
from effbench.errors import InputError

SUFFIXES = (".csv", ".tsv", ".txt", ".tab")
_SEPARATORS = "\t;,|"
_HEAD_ROWS = 50
_HEAD_BYTES = 100_000
_SPLIT_COLUMNS = ("split", "subset", "set", "partition")
_NUMBER = re.compile(r"-?\d{1,15}([.,]\d+)?(e\+?\d\d?)?", re.IGNORECASE)
_NO_VALUE = re.compile(r"nan|null|<na>|#?n/a|#[a-z/0]+[!?]", re.IGNORECASE)  # As pandas and spreadsheets write it.


class _Layout(NamedTuple):
    separator: str
    header: list[str]
    header_line: int  # 0 if there is none.
    paths: list[int]  # The columns that name a picture in the first row.
    first: list[str]
    label: int | None


def lists_pictures(path: Path) -> bool:
    """Whether a file that lies in the data's folder is a table of labelled pictures, and not of credits, say."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        head = file.read(_HEAD_BYTES)
    try:
        layout = _layout(path, head)
    except InputError:
        return False
    return layout is not None and label_column(layout.header) is not None


def read(tables: Sequence[Path]) -> Source:
    """One table, or a table for each split."""
    entries: dict[str, list[Entry]] = {}
    notes = []
    for table in tables:
        by_name = split_named(table.stem) if len(tables) > 1 or split_named(table.stem) != "train" else None
        for split, listed in _read_table(table, by_name or UNSPLIT).items():
            if any(entry.label != "" for _, entry in listed):
                _require_one_label_each(table, listed)
                entries.setdefault(split, []).extend(entry for _, entry in listed)
            else:
                notes.append(f"Left out {len(listed):,} {split} picture(s) of {table.name}, as none has a label.")
    if not entries:
        raise InputError(f"No picture in {tables[0]} has a label.")
    labels = {str(entry.label) for listed in entries.values() for entry in listed}
    numbers = {label: float(label.replace(",", ".")) for label in labels if _NUMBER.fullmatch(label)}
    if len(numbers) == len(labels) and all(number.is_integer() for number in numbers.values()):
        for named in entries.values():
            named[:] = [entry._replace(label=int(numbers[str(entry.label)])) for entry in named]
    return source_of(entries, notes)


def _read_table(table: Path, usual_split: str) -> dict[str, list[tuple[int, Entry]]]:
    """The entries of each split, with their line numbers."""
    text = read_text(table)
    layout = _layout(table, text)
    if layout is None:
        raise InputError(
            f"{table} lists no labelled pictures. It needs the columns path and label, with paths like cats/1.jpg."
        )
    if layout.label is None:
        raise InputError(
            f"{table} needs a column named label. Its columns are: {some(layout.header or layout.first, 9)}."
        )
    path_column, folder = _pictures_folder(table, layout)
    split_column = column_named(layout.header, _SPLIT_COLUMNS)
    columns = (path_column, layout.label, group_column(layout.header), split_column)
    entries: dict[str, list[tuple[int, Entry]]] = {}
    for line, cells in _rows(table, text, layout.separator):
        name, label, group, word = (cells[c] if c is not None and c < len(cells) else "" for c in columns)
        if line <= layout.header_line or cells == layout.header or not (name or label):
            continue
        if any(cells[len(layout.header or layout.first) :]):
            raise InputError(
                f"Line {line} of {table} has more cells than the header. Quote a cell that holds {layout.separator!r}."
            )
        if (path := _file_named(folder, name)) is None:
            raise InputError(
                f"Line {line} of {table} names {name!r}, which is no file in {folder}. Correct or remove it."
            )
        split = usual_split if split_column is None else split_named(word)
        if split is None:
            raise InputError(f"Line {line} of {table} has the split {word!r}. Use train, validation or test.")
        label, group = ("" if _NO_VALUE.fullmatch(cell) else cell for cell in (label, group))
        entries.setdefault(split, []).append((line, Entry(path, label, group.casefold() or None)))
    return entries


def _rows(table: Path, text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            if any(tidy := [cell.strip() for cell in cells]):
                yield reader.line_num, tidy
    except csv.Error as error:
        raise InputError(f"Line {reader.line_num} of {table} cannot be read ({error}). Check its quotes.") from error


def _layout(table: Path, text: str) -> _Layout | None:
    """The separator is one that gives a picture's name a cell of its own, and the header is a row above that."""
    layouts = []
    for separator in _SEPARATORS:
        rows = list(islice(_rows(table, text[:_HEAD_BYTES], separator), _HEAD_ROWS))
        for index, (_, cells) in enumerate(rows):
            paths = [column for column, cell in enumerate(cells) if cell.lower().endswith(PICTURE_SUFFIXES)]
            if not paths or len(cells) < 2:
                continue
            titled = [row for row in rows[:index] if label_column(row[1]) is not None and len(row[1]) > 1]
            line, header = (titled or rows[:index] or [(0, [])])[-1]
            label = label_column(header)
            others = [column for column, cell in enumerate(cells) if cell and column not in paths]
            if label is None and len(others) == 1 and others[0] not in _other_known_columns(header):
                label = others[0]
            layouts.append(
                (bool(titled), _Layout(separator, header if len(header) > 1 else [], line, paths, cells, label))
            )
            break
    return max(layouts, key=lambda found: found[0])[1] if layouts else None


def _other_known_columns(header: list[str]) -> list[int | None]:
    return [group_column(header), column_named(header, _SPLIT_COLUMNS), column_named(header, ("id", "index", ""))]


def _pictures_folder(table: Path, layout: _Layout) -> tuple[int, Path]:
    """The column of paths, and what they are relative to: the table's folder, one inside it, or the one above."""
    home = table.parent
    inside = sorted(path for path in home.iterdir() if path.is_dir() and not is_hidden(path.name))
    own = [folder for folder in inside if split_named(folder.name) == (split_named(table.stem) or "")]
    for candidates in ([home], own, inside, [home.absolute().parent]):
        for column in layout.paths:
            found = [folder for folder in candidates if _file_named(folder, layout.first[column])]
            if len(found) > 1:
                raise InputError(
                    f"{table} names {layout.first[column]}, which is in both {found[0]} and {found[1]}. "
                    "Give each path from the table's folder."
                )
            if found:
                return column, found[0]
    return layout.paths[0], home


def _file_named(folder: Path, name: str) -> Path | None:
    """The table may come from Windows, or from macOS, which stores an accent apart from its letter."""
    name = name.replace("\\", "/")
    for spelling in dict.fromkeys([name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)]):
        if os.path.isfile(path := folder / spelling):  # noqa: PTH113 (Path.is_file raises at a long name)
            return path
    return None


def _require_one_label_each(table: Path, listed: list[tuple[int, Entry]]) -> None:
    seen: dict[Path, tuple[int, Entry]] = {}
    for line, entry in listed:
        if entry.label == "":
            raise InputError(f"Line {line} of {table} has no label. Add one, or remove the line.")
        first_line, first = seen.setdefault(entry.path, (line, entry))
        if first.label != entry.label:
            raise InputError(f"Lines {first_line} and {line} of {table} give {entry.path.name} two labels. Keep one.")
