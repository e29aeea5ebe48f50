"""Reading a new file by the schema that a run has stored."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from permlab.data.encoding import check_time_unit, encoded
from permlab.data.files.account import Account
from permlab.data.files.cells import usual_form
from permlab.data.files.frames import listing
from permlab.data.files.matching import roles_in
from permlab.data.files.reading import read
from permlab.data.files.schema import Purpose, Schema
from permlab.data.lines import FileError
from permlab.data.row_ids import RowIds, ids_of_rows
from permlab.data.rows import Rows
from permlab.spec import UNSCORED, Spec

_MANY_ROWS = 20  # so many without one known token are no accident


class NewFile(NamedTuple):
    frame: pd.DataFrame
    schema: Schema  # with the roles as this file has them
    rows: Rows  # encoded for the model
    account: Account
    row_ids: RowIds | None  # if the rows were read with their labels


def read_like(
    encoding: dict[str, Any], spec: Spec, path: Path, given: dict[str, Any], with_labels: bool = False
) -> NewFile:
    """`encoding` is the run's, and `given` are the user's settings. With labels, examples are made as for training."""
    schema = Schema.of_stored(encoding, given)
    roles, settings = schema.roles, schema.settings
    has_one_input = (len(roles.input) == 1 or schema.is_pair) and settings.input in (None, 0)
    is_alone = has_one_input and not roles.static and not roles.sequence
    frame = read(path, settings.hints._replace(like=schema.shape, one_column=is_alone))

    purpose: Purpose = "inspecting" if with_labels else "predicting"
    account = Account()
    rows = schema.rows(frame, account, purpose)
    roles = roles_in(frame, schema, purpose)
    unread = frame.columns.drop(roles.used).tolist()
    account.say(f"Input: {listing(roles.input + roles.static)}{f'; not read: {listing(unread)}' if unread else ''}.")
    row_ids = ids_of_rows(rows, [path], settings) if with_labels else None
    return NewFile(frame, schema.on(frame, roles), _for_model(rows, encoding, spec, account), account, row_ids)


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
    if encoding["time_kind"] == "numbers":
        check_time_unit(known, np.arange(len(known)), spec.time_unit)
    if rows.codes is not None and rows.tokens and (is_unknown := np.asarray(known.codes) == 0).any():
        example = rows.tokens[rows.codes[is_unknown][0]]
        if is_unknown[:, 0].all() and len(rows) >= _MANY_ROWS:
            problem = f"the model knows no token of the input, such as {example!r}. Write them as training had them"
            raise FileError(f"{rows.lines.source}: {problem}, or check task.input.")
        account.say(f"Tokens that training lacks: {is_unknown.mean():.1%}, such as {example!r}.")
    return known
