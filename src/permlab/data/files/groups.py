"""Groups that the user has not named: an index's outer level, or a column that fixes the label."""

import pandas as pd

from permlab.data.files.frames import Column, listing, source_of
from permlab.data.files.labels import label_texts
from permlab.data.files.roles import names_things
from permlab.data.files.schema import Schema
from permlab.data.splits.grouping import FEWEST_GROUPS

_MANY_VALUES = 20  # fewer that fix the label, under any name but an id's, are more likely a rating or a finer class
_FEWEST_SURPRISES = 10  # rows outside the commonest class that such a column must get right
_TOLERANCE = 0.05


def implied_group(frame: pd.DataFrame, schema: Schema) -> tuple[list[Column], list[str]]:
    """The column whose rows must stay in one split, if there is one, and a remark on it."""
    roles, settings = schema.roles, schema.settings
    if settings.group is False or settings.next or settings.holdout not in (None, "random"):
        return [], []
    for level in source_of(frame).levels[:1]:
        count = frame[level].nunique()
        if level not in roles.used and count < len(frame) and (count >= FEWEST_GROUPS or names_things(level)):
            return _chosen([level], "is the outer level of the index")
    if not roles.label or schema.layout.tagged:
        return [], []

    labels = label_texts(frame, roles.label[0], settings)
    rows = frame[labels != ""]
    if schema.is_long:
        if not roles.sequence:
            return [], []
        by_sequence = labels[rows.index].groupby([rows[column] for column in roles.sequence])
        if by_sequence.nunique().max() != 1:
            return [], []
        rows = rows.drop_duplicates(roles.sequence)
    unused = rows.drop(columns=roles.used)
    counts = {name: _groups_if_it_fixes(column, labels[rows.index], schema) for name, column in unused.items()}
    if fixing := list(filter(counts.get, counts)):
        return _chosen([min(fixing, key=counts.__getitem__)], "fixes the label")
    return _chosen(roles.sequence, "fixes the label") if settings.window else ([], [])


def _chosen(columns: list[Column], reason: str) -> tuple[list[Column], list[str]]:
    return columns, [
        f"Column {listing(columns)} {reason}, so it is taken for task.group (task.group=false undoes that)."
    ]


def _groups_if_it_fixes(column: pd.Series, labels: pd.Series, schema: Schema) -> int:
    """How many distinct values the column has, if rows that share one nearly always share their label. Otherwise 0."""
    if column.dtype == object and not column.map(pd.api.types.is_hashable).all():
        return 0
    shared = column[column.duplicated(keep=False) & column.notna() & (column != "")]
    if len(shared) <= _TOLERANCE * len(column):
        return 0
    labels = labels[shared.index]
    commonest = labels.groupby([shared, labels], sort=False).size().groupby(level=0, sort=False).max()
    # With a value for each class, it is just the label again.
    fewest = max(
        0 if names_things(column.name) else _MANY_VALUES, FEWEST_GROUPS if schema.regression else 2 * labels.nunique()
    )
    surprises = len(shared) - labels.value_counts().max()
    misses = len(shared) - commonest.sum()
    fixes = len(commonest) >= fewest and surprises >= _FEWEST_SURPRISES and misses <= _TOLERANCE * surprises
    return len(commonest) * fixes
