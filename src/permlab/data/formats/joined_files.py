"""Several files as one table."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from permlab.data.formats.any_format import read_table
from permlab.data.formats.decoding import without_packing
from permlab.data.formats.hints import Hints, Precedent
from permlab.data.table import FileError, Lines, Table, check_size, folded

_SPLIT_WORD = re.compile(r"(?i)(?<![a-z])(train(ing)?|test(ing)?|val(id(ation)?)?|dev)(?![a-z])")


def read_tables(paths: list[list[Path]], hints: Hints, needs_label: bool) -> list[Table]:
    """One for the main files, and one for the test files if there are any.

    If `needs_label` and the files hold none, a last column gives each row its file's name.
    """
    first = _read_together(paths[0], hints, needs_label)
    classes = sorted(set(first.columns[-1])) if first.declared.named_by_file else None
    hints = hints if classes else hints._replace(like=Precedent(first.names, first.width, first.delimiter))
    return [first, *(_read_together(each, hints, bool(classes), classes) for each in paths[1:])]


def _read_together(paths: list[Path], hints: Hints, needs_label: bool, classes: list[str] | None = None) -> Table:
    """For test files, `classes` are the names that the main files gave."""
    if len(paths) == 1 and not classes:
        return read_table(paths[0], hints)
    if len({path.resolve() for path in paths}) < len(paths):
        raise FileError(f"A file is named twice among {', '.join(map(str, paths))}: name each once.")
    tables = [read_table(path, hints._replace(may_be_bare=needs_label)) for path in paths]
    are_bare = needs_label and not any(table.likely_labels() for table in tables)
    joined = _joined(tables, hints._replace(may_be_bare=are_bare))
    if not are_bare:
        return joined
    labels = [_matching_class(path, classes) for path in paths] if classes else _class_names(paths)
    return replace(
        joined,
        names=joined.names and [*joined.names, "file name"],
        columns=[*joined.columns, [labels[file] for file in joined.lines.files.tolist()]],
        declared=joined.declared._replace(label=joined.width, regression=False, named_by_file=True),
    )


def _names_for(path: Path) -> tuple[str, str, str]:
    unpacked = without_packing(path)
    return unpacked.stem, unpacked.name, path.absolute().parent.name


def _class_names(paths: list[Path]) -> list[str]:
    """The folders, if each holds several of the files. Or else what tells all apart: stems, names or folders."""
    stems, names, folders = map(list, zip(*map(_names_for, paths), strict=True))
    listing = ", ".join(map(str, paths))
    if len(set(folders)) > 1 and min(map(folders.count, folders)) > 1:
        return folders
    chosen = next((each for each in (stems, names, folders) if len(set(each)) == len(paths)), None)
    if chosen is None:
        raise FileError(f"{listing}: their names are the classes, so give each file a name of its own.")
    if len(set(map(_without_split, chosen))) < len(chosen):
        raise FileError(f"{listing}: their names would be the classes. Give the test rows as task.test_path.")
    return chosen


def _without_split(name: str) -> str:
    return _SPLIT_WORD.sub("", name).strip("_-. ")


def _matching_class(path: Path, classes: list[str]) -> str:
    """pos_test.fa goes with pos_train.fa."""
    known = {_without_split(name): name for name in classes}
    for name in map(_without_split, _names_for(path)):
        if name in known:
            return known[name]
    raise FileError(f"{path}: name it, or its folder, for one of the training files' classes: {', '.join(classes)}.")


def _joined(tables: list[Table], hints: Hints) -> Table:
    first, widest = tables[0], max(tables, key=lambda table: len(table.columns))
    rows = sum(map(len, tables))
    check_size(first.lines.source, rows, rows * len(widest.columns))
    first_rows = {repr([column[0] for column in table.columns]) for table in tables}
    if hints.header == "auto" and not first.names and len(first_rows) == 1 < len(tables):
        raise first.lines.error(0, "every file starts with this, so it may be a header. Set task.header=true or false.")
    columns: list[list[Any]] = [[] for _ in widest.columns]
    faults: dict[int, FileError] = {}
    for table in tables:
        for index, own in enumerate(_places(table, widest, hints)):
            columns[index].extend([""] * len(table) if own is None else table.columns[own])
            faults |= {index: table.faults[own]} if own in table.faults else {}
    if len(marks := {table.decimal_mark(range(table.width)) for table in tables} - {None}) > 1:
        raise first.error("it and the other files differ in their decimal marks. Save them alike.")
    return replace(
        widest,
        columns=columns,
        lines=Lines.joined([table.lines for table in tables]),
        notes=[f"{table.lines.sources[0][0].name}: {note}" for table in tables for note in table.notes],
        faults=faults,
        declared=widest.declared._replace(decimal=next(iter(marks), None)),
    )


def _places(table: Table, widest: Table, hints: Hints) -> list[int | None]:
    """Where `table` has each of the widest table's columns. Only a file with shorter rows may lack the last ones."""
    width, own_width = len(widest.columns), len(table.columns)
    names, own_names = (list(map(folded, each.names or [])) for each in (widest, table))
    if names and sorted(names) == sorted(own_names) and len(set(names)) == width:
        return list(map(own_names.index, names))
    may_differ = hints.may_be_bare or own_width == width
    if bool(names) != bool(own_names) or names[:own_width] != own_names or not may_differ:
        raise table.error(f"its columns are {table.listing()}, and others have {widest.listing()}: match them.")
    return [*range(own_width), *[None] * (width - own_width)]
