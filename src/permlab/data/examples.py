"""Applying a schema to one table."""

from dataclasses import replace
from typing import Any

import numpy as np

from permlab.data.account import Account
from permlab.data.cutting import ends_of, lacks_label, last_windows_of, prefixes_of, windows_of
from permlab.data.elements import one_element_a_line, one_sequence_a_line
from permlab.data.event_logs import gather
from permlab.data.labels import keys_in, labels_in, tags_in, with_tags_as_lists
from permlab.data.rows import Rows
from permlab.data.schema import Layout, Schema
from permlab.data.table import Table

_PAIR_LABELS = ("good", "bad")


def examples_in(table: Table, schema: Schema, account: Account, cuts: bool) -> list[Rows]:
    """One lot, or two where a line gives a pair. Their classes, groups and sides are still the table's texts.

    With `cuts`, each sequence gives all its prefixes or windows, and else only its end.
    """
    roles, settings, lots = schema.roles, schema.settings, []
    account.describe_table(table)
    table = with_tags_as_lists(table, roles, settings) if schema.layout.tagged else table
    for inputs, pair_label in zip(roles.inputs, _PAIR_LABELS, strict=False):
        if not schema.is_long:
            rows, by_row = one_sequence_a_line(table, inputs, schema, account), table
        else:
            rows, by_row = gather(table, schema, account)
        rows = _with_values_of_rows(rows, by_row, schema, account)
        if len(roles.inputs) > 1:
            rows = replace(rows, targets=np.full(len(rows), pair_label, dtype=object))
        rows = _without_empty_rows(rows, settings.missing, account)
        if settings.window:
            rows = windows_of(rows, schema, account) if cuts else last_windows_of(rows, schema, account)
        else:
            rows = prefixes_of(rows, schema, account) if cuts else ends_of(rows, settings.most_elements, account)
        lots.append(rows if schema.layout.tagged else _labelled(rows, table, schema, account))
    return lots


def _with_values_of_rows(rows: Rows, table: Table, schema: Schema, account: Account) -> Rows:
    """`table` has a line for each row."""
    roles, settings, naming = schema.roles, schema.settings, table.declared.row_names
    columns = {"groups": roles.group, "sides": roles.side}
    texts: dict[str, Any] = {name: keys_in(table, index) for name, index in columns.items() if index is not None}
    if naming is not None and not schema.is_long:
        texts["names"] = table.texts(naming)
    rows = replace(rows, origins=np.arange(len(rows)), **texts)
    if roles.label is not None and schema.layout.tagged:
        rows = replace(rows, targets=tags_in(table, roles.label, rows, settings), per_element=True)
    elif roles.label is not None and not settings.cuts:
        rows = replace(rows, targets=labels_in(table, roles.label, schema))
    if not roles.static:
        return rows
    plain = replace(schema, layout=Layout("mixed"))
    static = one_element_a_line(table, roles.static, schema.static_kinds, plain, account)
    kept = np.flatnonzero(static.lengths[rows.owner])  # a row whose static values were dropped goes with them
    return replace(rows.with_elements(kept, rows.lengths * static.lengths), static=static)


def _without_empty_rows(rows: Rows, policy: str, account: Account) -> Rows:
    if rows.lengths.all():
        return rows
    if policy != "drop" or not rows.lengths.any():
        remedy = f"Fill it in, check task.input, or set task.missing={'fill' if policy == 'drop' else 'drop'}."
        raise rows.lines.error(rows.lengths.argmin(), f"its sequence is empty. {remedy}")
    account.drop((rows.lengths == 0).sum(), "rows with no element, or without a static value")
    return rows.take(np.flatnonzero(rows.lengths))


def _labelled(rows: Rows, table: Table, schema: Schema, account: Account) -> Rows:
    """Without those that lack a label, if the settings allow that."""
    settings, label = schema.settings, schema.roles.label
    is_missing = lacks_label(rows.targets)
    if not is_missing.any():
        return rows
    if is_missing.all() or not (settings.missing == "drop" or (settings.next and settings.missing == "fill")):
        as_written = "If NA or #N/A is a class, set task.exact_labels=true"
        remedy = "Check task.label_pattern" if settings.label_pattern else as_written
        where = "" if label is None else f" in column {table.name(label)}"
        problem = f"the label{where} is missing. Fill it in, or set task.missing=drop. {remedy}."
        raise rows.lines.error(is_missing.argmax(), problem)
    account.drop(is_missing.sum(), "examples with no label")
    kept = np.flatnonzero(~is_missing)
    return rows.take(kept) if rows.offsets is None else rows.views(kept, rows.lasts[kept] + 1, rows.lengths[kept])
