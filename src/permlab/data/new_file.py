"""Reading a new file by the schema that a run has stored."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from permlab.data.account import Account
from permlab.data.cells.values import usual_form
from permlab.data.encoding import encoded
from permlab.data.examples import examples_in
from permlab.data.formats.any_format import read_table
from permlab.data.inference.kinds import has_channels_first
from permlab.data.matching import roles_in_new_file
from permlab.data.row_ids import RowIds, ids_of_rows
from permlab.data.rows import Rows
from permlab.data.schema import Schema
from permlab.data.table import FileError, Table
from permlab.spec import UNSCORED, Spec


class NewFile(NamedTuple):
    table: Table
    schema: Schema  # with the roles as this table has them
    lots: list[Rows]  # encoded for the model: two where a line gives a pair
    account: Account
    row_ids: RowIds | None = None  # of the lots' rows, end to end, if they were read with their labels


def read_like(
    encoding: dict[str, Any], spec: Spec, path: Path, given: dict[str, Any], with_labels: bool = False
) -> NewFile:
    """`encoding` is the run's, and `given` are the user's settings. With labels, examples are made as for training."""
    schema = Schema.of_stored(encoding, given)
    settings, stored = schema.settings, schema.roles
    if settings.sequence is not None and not schema.is_long:
        raise FileError("task.sequence is for a run that was trained on a long table: give one sequence a row.")
    has_one_input = len(stored.inputs[0]) == 1 and settings.input in (None, 0)
    is_alone = has_one_input and not stored.static and stored.sequence is None
    table = read_table(path, settings.hints._replace(like=schema.shape, one_column=is_alone))
    found = apply_to_new_table(table, schema, given, with_labels)
    lots = [_for_model(lot, encoding, spec, found.account) for lot in found.lots]
    row_ids = ids_of_rows(Rows.joined(found.lots), [path], settings) if with_labels else None
    return found._replace(lots=lots, row_ids=row_ids)


def apply_to_new_table(table: Table, schema: Schema, given: dict[str, Any], with_labels: bool) -> NewFile:
    """Its lots are not yet encoded."""
    settings, stored, account = schema.settings, schema.roles, Account()
    roles = roles_in_new_file(table, schema, with_labels)
    if "time" in given and given["time"] is None:  # the lines' order is to count
        roles = roles._replace(time=None)
    replace(settings, sequence=roles.sequence, time=roles.time).check_together()
    events_differ = schema.is_long and len(roles.inputs[0]) != len(stored.inputs[0])
    if events_differ or len(roles.static) != len(stored.static):
        raise FileError("task.input and task.static must name as many columns as they did in training.")
    if settings.channels != "auto":
        channels_first, _ = has_channels_first(table, roles.inputs[0], settings.channels)
        schema = replace(schema, layout=replace(schema.layout, channels_first=channels_first))
    schema = schema.on(table, roles)
    has_next_label = roles.label is not None or stored.label is None
    lots = examples_in(table, schema, account, cuts=with_labels and settings.cuts and has_next_label)
    unread = [index for index in range(len(table.columns)) if index not in roles.used]
    rest = f"; not read: {table.listing(unread)}" if unread else ""
    account.say(f"Input: {table.listing(roles.every_input + roles.static)}{rest}.")
    return NewFile(table, schema, lots, account)


def targets_for_run(rows: Rows, classes: list[str]) -> tuple[np.ndarray, list[str]]:
    """The labels as the run numbers its `classes`, and the labels that it lacks, whose numbers follow."""
    numbers = {spelled: number for number, name in enumerate(classes) for spelled in (usual_form(name), name)}
    labels = list(map(str, rows.targets))  # an element with no tag has ""
    found = {label: numbers.get(label, numbers.get(usual_form(label))) for label in set(labels) - {""}}
    unknown = sorted(label for label, number in found.items() if number is None)
    if unknown and len(unknown) == len(found):
        raise FileError(f"{rows.lines.source}: its labels, such as {unknown[0]!r}, are none of the run's classes.")
    found |= {label: number for number, label in enumerate(unknown, len(classes))}
    return np.array([found.get(label, UNSCORED) for label in labels]), unknown


def _for_model(rows: Rows, encoding: dict[str, Any], spec: Spec, account: Account) -> Rows:
    vocabulary = encoding["vocabulary"] or []
    rows = rows.with_static_columns()
    if (found := sum(rows.widths)) != (expected := len(vocabulary) + (spec.features or 0)):
        raise rows.lines.error(0, f"its elements have {found} values, and the model was trained on {expected}.")
    known = encoded(rows, vocabulary, np.array(spec.input_mean), with_times=spec.coordinates == "time")
    if rows.codes is not None and rows.tokens and (is_unknown := np.asarray(known.codes) == 0).any():
        share, example = is_unknown.mean(), rows.tokens[rows.codes[is_unknown][0]]
        warning = "Warning: a whole column is unknown to the model. " if is_unknown.all(0).any() else ""
        account.say(f"{warning}Tokens that training lacks: {share:.1%}, such as {example!r}.")
    return known
