"""From a task's one or two tables to all its labelled rows."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from permlab.data.account import Account
from permlab.data.examples import examples_in
from permlab.data.grouping import given_groups, groups_of
from permlab.data.inference.log_signs import advice_on
from permlab.data.labels import MAX_CLASSES, MAX_ITEMS, with_classes
from permlab.data.matching import roles_in_test_file
from permlab.data.rows import Rows
from permlab.data.schema import Schema
from permlab.data.splitting import TEST, TRAINING, VALIDATION
from permlab.data.table import Table
from permlab.spec import UNSCORED

_SIDE_NAMES = {TRAINING: "train training", VALIDATION: "val valid validation dev", TEST: "test testing"}
_SIDES = {name: side for side, names in _SIDE_NAMES.items() for name in names.split()}


class Dataset(NamedTuple):
    """Rows that are not yet split, with how they were read."""

    rows: Rows
    schema: Schema
    account: Account
    labels: list[Any]  # its classes; from memory, as the user wrote them
    own_groups: np.ndarray | None  # those that the user named, before copies were joined to them

    @property
    def has_many_items(self) -> bool:
        """Whether the next event is one of so many that they are ranked."""
        return len(self.rows.classes or []) > MAX_CLASSES


def apply_schema(tables: list[Table], schema: Schema) -> Dataset:
    """`tables` are the main file's, and the test file's if there is one."""
    first, settings = tables[0], schema.settings
    account, parts = Account(), list[Rows]()
    for table in tables:
        is_test = table is not first
        own = schema.on(table, roles_in_test_file(table, schema.shape, schema.roles, settings)) if is_test else schema
        for lot in examples_in(table, own, account, cuts=settings.cuts):
            parts.append(replace(lot, sides=_sides(lot, is_test), origins=2 * lot.origins + is_test))
            if (found := sum(lot.widths)) != (expected := sum(parts[0].widths)):
                raise lot.lines.error(0, f"its elements have {found} values, not {expected} as before: match them.")
    rows = Rows.joined(parts)
    if rows.lengths.max() < 2:
        advice = advice_on(first) if not schema.is_long else ""
        problem = "every sequence has one element, so there is no order. Check task.input and task.tokens."
        raise first.error(problem + advice)
    if not schema.regression:
        rows, notes = with_classes(rows, settings.exact_labels, MAX_ITEMS if settings.next else MAX_CLASSES)
        account.say(*notes)
    _check_test_labels(tables[-1], rows)
    if (is_blank := rows.groups == "").any():
        raise rows.lines.error(is_blank.argmax(), "its group is missing. Fill it in, or remove the row.")
    origins = rows.origins.tolist() if settings.cuts or settings.pair else []
    own_groups = given_groups(len(rows), [origins, rows.groups.tolist()])
    rows = replace(rows, groups=groups_of(rows, own_groups, copies_are_natural=settings.cuts))
    account.describe_schema(first, schema, rows)
    return Dataset(rows, schema, account, rows.classes or [], own_groups)


def _sides(rows: Rows, is_test: bool) -> np.ndarray:
    if is_test or not len(rows.sides):
        return np.full(len(rows), TEST if is_test else TRAINING)
    sides = np.array([_SIDES.get(name.lower(), -1) for name in rows.sides])
    if (unknown := sides < 0).any():
        problem = "names no split: write train, validation or test, or change task.split."
        raise rows.lines.error(unknown.argmax(), f"{rows.sides[unknown.argmax()]!r} {problem}")
    return sides


def _check_test_labels(table: Table, rows: Rows) -> None:
    """Published test sets often have a placeholder, such as −1, for every label."""
    is_test = np.repeat(rows.sides == TEST, rows.lengths if rows.per_element else 1)
    test, others = np.unique(rows.targets[is_test]), rows.targets[~is_test]
    test = test[test != UNSCORED] if rows.classes else test
    # Real amounts are seldom those of training either, but they vary.
    is_telling = len(test) if rows.classes else len(test) == 1 < is_test.sum()
    if is_telling and len(others) and not np.isin(test, others).any():
        names = ", ".join(repr(rows.classes[each]) if rows.classes else f"{each:g}" for each in test[:5])
        raise table.error(
            f"no training row has a label of the test rows, which are {names}, so nothing could be scored. If the real "
            "ones are withheld, leave those rows out."
        )
