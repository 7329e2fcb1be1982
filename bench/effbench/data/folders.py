"""A folder for each class, with or without folders for the splits around them."""

import os
from collections.abc import Iterator
from pathlib import Path

from effbench.data.picture_files import Entry, source_of
from effbench.data.pictures import SUFFIXES
from effbench.data.source import UNSPLIT, Source, is_hidden, some, split_named
from effbench.errors import InputError

_Tree = dict[tuple[str, ...], list[str]]  # The names of the pictures in each folder, by the folder's parts.


def read(root: Path) -> Source:
    tree: _Tree = {}
    skipped: list[str] = []
    for parts, names in _walk(root, (), frozenset()):
        skipped += ["/".join((*parts, name)) for name in names if not name.lower().endswith(SUFFIXES)]
        if pictures := [name for name in names if name.lower().endswith(SUFFIXES)]:
            tree[parts] = pictures
    if not tree:
        raise InputError(
            f"{root} holds no pictures. It needs a folder of them for each class, a CSV of paths and labels, "
            "or parquet or .npz files."
        )
    homes = _homes(root, tree)
    entries: dict[str, list[Entry]] = {}
    loose: list[str] = []
    for parts, names in tree.items():
        home = next((home for home in homes if parts[: len(home)] == home and len(parts) > len(home)), None)
        if home is None:
            loose += ["/".join((*parts, name)) for name in names]
        else:
            folder, label = root.joinpath(*parts), parts[len(home)]
            entries.setdefault(homes[home], []).extend(Entry(folder / name, label) for name in names)
    if not entries:
        raise InputError(
            f"The pictures in {root} have no classes. Put them in a folder for each class, or list them in a CSV "
            "with the columns path and label."
        )
    notes = [f"Left out {len(loose):,} picture(s) that are in no class's folder: {some(loose, 3)}."] * bool(loose)
    notes += [f"Left out {len(skipped):,} file(s) that are not pictures: {some(skipped, 3)}."] * bool(skipped)
    return source_of(entries, notes)


def _walk(folder: Path, parts: tuple[str, ...], above: frozenset[Path]) -> Iterator[tuple[tuple[str, ...], list[str]]]:
    """Each folder's files, in the order of their names. Links are followed, but not in circles."""
    if (real := folder.resolve()) in above:
        return
    with os.scandir(folder) as listing:
        found = sorted((entry.name, entry.is_dir()) for entry in listing if not is_hidden(entry.name))
    yield parts, [name for name, is_folder in found if not is_folder]
    for name, is_folder in found:
        if is_folder:
            yield from _walk(folder / name, (*parts, name), above | {real})


def _homes(root: Path, tree: _Tree) -> dict[tuple[str, ...], str]:
    """The folders that hold the classes' folders, and the split of each."""
    top = _unwrapped(root, tree, ())
    names = _folders_in(tree, top)
    named = {name: split for name in names if (split := split_named(name))}
    # A folder called train that holds the pictures itself is a class, as among vehicles.
    nested = {name: split for name, split in named.items() if _folders_in(tree, (*top, name))}
    if not nested:
        return {} if len(set(named.values())) == len(names) else {top: UNSPLIT}
    for name in named.keys() - nested.keys():
        if named[name] != "test":  # A competition's test pictures come without labels.
            raise InputError(
                f"The pictures in {root.joinpath(*top, name)} have no classes. Give each class a folder there."
            )
    if len(nested) == 1 and len(named) < len(names):
        raise InputError(
            f"Cannot tell whether {root.joinpath(*top, *nested)} is a split or a class, beside "
            f"{some([name for name in names if name not in named])}. Name the splits train, val and test, "
            "or list the pictures in a CSV."
        )
    for split in nested.values():
        if len(same := [name for name in nested if nested[name] == split]) > 1:
            raise InputError(f"Both {same[0]} and {same[1]} in {root} are a {split} split. Merge them, or move one.")
    return {_unwrapped(root, tree, (*top, name)): split for name, split in nested.items()}


def _unwrapped(root: Path, tree: _Tree, parts: tuple[str, ...]) -> tuple[str, ...]:
    """Unpacking an archive often adds a folder around everything."""
    while len(names := _folders_in(tree, parts)) == 1:
        inner = _folders_in(tree, (*parts, names[0]))
        repeats_name = names[0] == (parts[-1] if parts else root.resolve().name)
        holds_splits = any(split_named(name) and _folders_in(tree, (*parts, names[0], name)) for name in inner)
        is_outermost = not any(map(split_named, (*parts, names[0])))
        if not (inner and (repeats_name or (is_outermost and (holds_splits or len(inner) == 1)))):
            break
        parts = (*parts, names[0])
    return parts


def _folders_in(tree: _Tree, parts: tuple[str, ...]) -> list[str]:
    """Those with pictures somewhere below them."""
    return sorted({other[len(parts)] for other in tree if len(other) > len(parts) and other[: len(parts)] == parts})
