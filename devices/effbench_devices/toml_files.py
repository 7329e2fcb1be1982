"""Reads the TOML files that users write into dataclasses, naming whatever is wrong with them."""

import difflib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")
Table = dict[str, Any]

_LIMIT_BYTES = 1_000_000


def read_toml(path: Path, kind: type[T], error: type[Exception], complete: Callable[[Table], Table] = dict) -> T:
    try:
        if path.stat().st_size > _LIMIT_BYTES:
            raise error(f"{path} is larger than {_LIMIT_BYTES:,} bytes, which no settings file needs.")
        table = msgspec.toml.decode(path.read_text(encoding="utf-8-sig"))
    except OSError as cause:
        raise error(f"Cannot read {path}: {cause.strerror}.") from cause
    except UnicodeDecodeError as cause:
        raise error(f"{path} is not UTF-8 text. Save it as UTF-8.") from cause
    except msgspec.DecodeError as cause:
        raise error(f"{path} is not valid TOML: {cause}.") from cause
    if not table:
        raise error(f"{path} is empty. Save it again.")
    return convert(complete(table), kind, error, str(path))


def convert(table: Table, kind: type[T], error: type[Exception], where: str) -> T:
    if problem := _unknown_key(table, msgspec.inspect.type_info(kind)):
        raise error(f"In {where}: {problem}")
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as cause:
        hint = _choices(str(cause), msgspec.inspect.type_info(kind))
        raise error(f"In {where}: {str(cause).replace('`$.', '`')}.{hint}") from cause


def _choices(problem: str, expected: msgspec.inspect.Type) -> str:
    """The allowed values, if the problem is at a place that lists them."""
    for name in re.findall(r"\.(\w+)|\[", problem.rpartition("`$")[2]):
        expected = _without_none(expected)
        if isinstance(expected, msgspec.inspect.DataclassType):
            expected = next((field.type for field in expected.fields if field.name == name), expected)
        else:
            expected = getattr(expected, "item_type", None) or getattr(expected, "value_type", expected)
    values = getattr(_without_none(expected), "values", None)
    return f" Choose from: {', '.join(map(str, values))}." if values else ""


def _without_none(kind: msgspec.inspect.Type) -> msgspec.inspect.Type:
    return kind.types[0] if isinstance(kind, msgspec.inspect.UnionType) else kind


def _unknown_key(value: object, expected: msgspec.inspect.Type) -> str | None:
    parts: list[tuple[object, msgspec.inspect.Type]] = []
    expected = _without_none(expected)
    if isinstance(value, dict) and isinstance(expected, msgspec.inspect.DataclassType):
        fields = {field.name: field.type for field in expected.fields}
        for key in sorted(value.keys() - fields.keys()):
            nearest = difflib.get_close_matches(key.lower(), fields, n=1)
            hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(fields) or 'no keys'}."
            return f"unknown key {key!r}. {hint}"
        parts = [(value[key], fields[key]) for key in value]
    elif isinstance(value, dict) and isinstance(expected, msgspec.inspect.DictType):
        parts = [(item, expected.value_type) for item in value.values()]
    elif isinstance(value, list) and isinstance(expected, msgspec.inspect.CollectionType):
        parts = [(item, expected.item_type) for item in value]
    return next(filter(None, (_unknown_key(*part) for part in parts)), None)
