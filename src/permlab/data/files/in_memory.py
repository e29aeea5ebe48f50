"""From the arguments of `permlab.order_matters` to a Dataset."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from permlab.data.dataset import Dataset
from permlab.data.files.assembly import dataset_of
from permlab.data.files.formats.arrays import add_groups, table_of
from permlab.data.files.selection import Selection
from permlab.errors import SettingError, suggestion

_SETTINGS = [field.name for field in fields(Selection) if field.name != "side"]
_NAME_COLUMNS = ("label", "input", "pair", "group", "sequence")


def dataset_in_memory(data: Any, test: Any, groups: Any, settings: dict[str, Any], seed: int) -> Dataset:
    if unknown := sorted(settings.keys() - _SETTINGS):
        raise SettingError(f"order_matters has no argument {unknown[0]}.{suggestion(unknown[0], _SETTINGS)}")
    selection, tables = Selection(**settings), [table_of(data)]
    first, names = tables[0], list(tables[0].names or [])
    if first.label is not None and (selection.next or selection.label is not None or selection.pair is not None):
        raise SettingError("y does not go with label=, pair= or next=True, which say what the label is: drop either.")
    if first.label is None and len(names) == 1 and not selection.next:
        raise SettingError("y is missing: give a label or an amount for each row, or next=True.")
    if test is not None:
        tables.append(replace(table_of(test), path=Path("test")))
        if len(tables[1].columns) != len(names):
            raise SettingError("test: its X must have the columns that X has.")
        if sorted(tables[1].names or []) != sorted(names):
            tables[1].names, tables[1].label = list(names), first.label
    if all(getattr(selection, name) is None for name in _NAME_COLUMNS) and (first.label or len(names) == 1):
        inputs: list[Any] = [name for name in names if name != first.label]  # all of X, with no guess at what is meant
        selection = replace(selection, input=inputs)
    if groups is not None:
        if selection.group is not None:
            raise SettingError("groups and group= mean the same: give one.")
        selection = replace(selection, group=add_groups(first, groups))
        for table in tables[1:]:
            rows = (
                range(len(table.lines))
                if selection.sequence is None
                else table.columns[table.find(selection.sequence, "sequence")]
            )
            add_groups(table, [f"test {row}" for row in rows])
    return dataset_of(tables, selection, seed)
