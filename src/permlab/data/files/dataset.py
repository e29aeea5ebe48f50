"""From a task's one or two files to all its labelled rows."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from permlab.data.files.account import Account
from permlab.data.files.examples import joined_alike
from permlab.data.files.frames import find_columns, source_of
from permlab.data.files.labels import MAX_CLASSES, with_classes
from permlab.data.files.log_signs import advice_on
from permlab.data.files.schema import Schema
from permlab.data.files.settings import FileSettings
from permlab.data.lines import ContentError, naming_files
from permlab.data.rows import Rows
from permlab.data.splits.grouping import groups_of, linked
from permlab.data.splits.stratified import TEST, TRAINING, VALIDATION
from permlab.spec import UNSCORED

_SIDE_NAMES = {TRAINING: "train training", VALIDATION: "val valid validation dev", TEST: "test testing"}
_SIDES = {name: side for side, names in _SIDE_NAMES.items() for name in names.split()}


class Dataset(NamedTuple):
    """Rows that are not yet split, with how they were read."""

    rows: Rows
    schema: Schema
    account: Account
    labels: list[Any]  # its classes; from memory, as the user wrote them
    own_groups: np.ndarray | None  # those of the file's columns, before copies were joined to them

    @property
    def has_many_items(self) -> bool:
        """Whether the next event is one of so many that they are ranked."""
        return len(self.rows.classes or []) > MAX_CLASSES


def dataset_of(
    frames: list[pd.DataFrame], settings: FileSettings, seed: int, stored: dict[str, Any] | None = None
) -> Dataset:
    """`frames` are the main file's, and the test file's if there is one. `seed` orders events with equal times."""
    with naming_files(source_of(frames[0]).files):
        schema = _as_trained(stored, frames[0], settings, seed) if stored else Schema.infer(frames, settings, seed)
    account = Account()
    parts = []
    for is_test, frame in enumerate(frames):
        rows = schema.rows(frame, account)
        origins = 2 * rows.origins + is_test  # so that the two files share none
        parts.append(replace(rows, sides=_sides(rows, is_test), origins=origins, groups=_groups(rows, origins, schema)))
    rows = joined_alike(parts)

    with naming_files(source_of(frames[0]).files):
        if rows.lengths.max() < 2:
            problem = "every sequence has one element, so there is no order. Check task.input and task.tokens."
            raise ContentError(problem if schema.is_long else problem + advice_on(frames[0]))
        if not schema.regression:
            rows, notes = with_classes(rows, settings)
            account.say(*notes)
    with naming_files(source_of(frames[-1]).files):
        _check_test_labels(rows)
    links = [rows.origins] if settings.cuts or schema.is_pair else []
    if schema.roles.group:
        links.append(rows.groups)
    own_groups = linked(len(rows), links) if links else None
    rows = replace(rows, groups=groups_of(rows, own_groups, copies_are_natural=settings.cuts))
    account.describe_schema(frames[0], schema, rows)
    return Dataset(rows, schema, account, rows.classes or [], own_groups)


def _as_trained(stored: dict[str, Any], frame: pd.DataFrame, settings: FileSettings, seed: int) -> Schema:
    """A run's schema for its own files. What only training needs is not stored, so the `settings` give that."""
    schema = Schema.of_stored(stored, {})
    own = settings.by_name()
    own["ties"] = schema.settings.ties
    roles = schema.roles
    group = roles.group or find_columns(frame, settings.group, "group")
    return replace(
        schema,
        roles=roles._replace(group=group, side=find_columns(frame, settings.side, "split")),
        settings=FileSettings(**own),
        layout=replace(
            schema.layout, open_ended=settings.input is None and len(roles.input) > 1 and not schema.is_long
        ),
        seed=seed,
    )


def _groups(rows: Rows, origins: np.ndarray, schema: Schema) -> np.ndarray:
    """A line or a sequence is a group of its own if a test file lacks the column, or an implied group's is empty."""
    if not schema.roles.group:
        return rows.groups
    if not len(rows.groups):
        return origins.astype(object)
    is_blank = rows.groups == ""
    if is_blank.any() and schema.settings.group is not None:
        raise rows.lines.error(is_blank.argmax(), "its group is missing. Fill it in, or remove the row.")
    return np.where(is_blank, origins, rows.groups)


def _sides(rows: Rows, is_test: int) -> np.ndarray:
    if is_test or not len(rows.sides):
        return np.full(len(rows), TEST if is_test else TRAINING)
    sides = np.array([_SIDES.get(name.lower(), -1) for name in rows.sides])
    if sides.min() < 0:
        row = sides.argmin()
        problem = "names no split: write train, validation or test, or change task.split."
        raise rows.lines.error(row, f"{rows.sides[row]!r} {problem}")
    return sides


def _check_test_labels(rows: Rows) -> None:
    """Published test sets often have a placeholder, such as −1, for every label."""
    is_test = np.repeat(rows.sides == TEST, rows.lengths if rows.per_element else 1)
    test, others = np.unique(rows.targets[is_test]), rows.targets[~is_test]
    test = test[test != UNSCORED] if rows.classes else test
    # Real regression targets are seldom those of training either, but they vary.
    is_telling = len(test) if rows.classes else len(test) == 1 < is_test.sum()
    if is_telling and len(others) and not np.isin(test, others).any():
        names = ", ".join(repr(rows.classes[each]) if rows.classes else f"{each:g}" for each in test[:5])
        raise ContentError(
            f"no training row has a label of the test rows, which are {names}, so nothing could be scored. If the real "
            "ones are withheld, leave those rows out."
        )
