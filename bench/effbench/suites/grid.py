"""A list where one value belongs makes a grid: a candidate for every combination."""

import math
import re
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import msgspec

from effbench.errors import InputError

Table = dict[str, Any]

MAX_CANDIDATES = 1000


def plural_fields(kind: type) -> set[str]:
    """Those of a dataclass whose one value is a list."""
    about = msgspec.inspect.type_info(kind)
    assert isinstance(about, msgspec.inspect.DataclassType)
    return {field.name for field in about.fields if _takes_lists(field.type)}


def axes(table: Table, find_plural: Callable[[], set[str]]) -> dict[str, list[Any]]:
    """The keys that list several values."""
    lists = {key: value for key, value in table.items() if isinstance(value, list)}
    if not lists:
        return {}
    plural = find_plural()
    found = {key: values for key, values in lists.items() if key not in plural or _is_nested(values)}
    for key, values in found.items():
        if not values or any(value in values[:index] for index, value in enumerate(values[:MAX_CANDIDATES])):
            raise InputError(f"The grid of {key} must list one or more values, each once.")
    return found


def points(found: dict[str, list[Any]]) -> Iterator[Table]:
    if math.prod(map(len, found.values())) > MAX_CANDIDATES:
        raise InputError(f"The grid of {', '.join(found)} has over {MAX_CANDIDATES:,} points. Shorten its lists.")
    return (dict(zip(found, values, strict=True)) for values in product(*found.values()))


def label(point: Table) -> str:
    """What tells a point's candidate from the others, in characters that suit a file's name."""
    words = (f"-{key}-{value}" for key, value in point.items())
    return re.sub(r"[^\w.-]+", "_", "".join(words), flags=re.ASCII).rstrip("_")


def _takes_lists(kind: msgspec.inspect.Type) -> bool:
    options = kind.types if isinstance(kind, msgspec.inspect.UnionType) else (kind,)
    return any(isinstance(option, msgspec.inspect.CollectionType | msgspec.inspect.TupleType) for option in options)


def _is_nested(values: list[Any]) -> bool:
    return bool(values) and all(isinstance(value, list) for value in values)
