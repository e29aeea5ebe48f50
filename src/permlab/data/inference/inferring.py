"""The schema of a task's tables."""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from permlab.data.file_settings import FileSettings
from permlab.data.formats.hints import Precedent
from permlab.data.formats.xes import ACTIVITY, CASE, TIME
from permlab.data.inference import kinds
from permlab.data.inference.log_signs import advice_on, doubts_on
from permlab.data.inference.roles import remarks_on, roles_of
from permlab.data.labels import label_texts, with_tags_as_lists
from permlab.data.matching import roles_in_test_file
from permlab.data.schema import Roles, Schema
from permlab.data.table import FileError, Table


def infer_schema(tables: list[Table], settings: FileSettings, seed: int) -> Schema:
    """From the first table. A test file, if one follows, only helps to tell classes from amounts."""
    table, settings = tables[0], _completed(settings, tables[0])
    settings.check_together()
    try:
        schema = _without_labels(table, settings, seed)
    except FileError as error:
        raise FileError(f"{error}{advice_on(table) if not settings.is_long else ''}") from error
    return replace(schema, regression=not schema.layout.tagged and _is_regression(tables, schema))


def _completed(settings: FileSettings, table: Table) -> FileSettings:
    """A log needs no settings for its case, its time and its activity, if it has the names of XES and pm4py."""
    given = {each.name: getattr(settings, each.name) for each in fields(FileSettings)}
    is_by_rows = settings.pair is not None or settings.per_step > 1 or settings.tokens in ("words", "chars")
    usual: dict[str, Any] = {}
    if table.declared.is_panel and table.names:
        case, time = table.declared.levels
        usual = {"sequence": table.names[case], "time": table.names[time]}
    elif settings.sequence is None and not is_by_rows and table.named(CASE) and table.named(ACTIVITY):
        usual = {"sequence": CASE, "input": ACTIVITY} | ({"time": TIME} if table.named(TIME) else {})
    return FileSettings(**given | {name: column for name, column in usual.items() if given[name] is None})


def _without_labels(table: Table, settings: FileSettings, seed: int) -> Schema:
    roles = roles_of(table, settings)
    table.check_readable(roles.used)  # before the guesses below take an unreadable column for an empty one
    remarks = remarks_on(table, roles, settings)
    given = _given_kinds(table, roles, settings)
    event_kinds: list[str] = []
    if not settings.is_long:
        remarks += doubts_on(table, roles, settings)
        tagged = kinds.has_tags(table, roles)
        as_read = with_tags_as_lists(table, roles, settings) if tagged else table
        layout, more = kinds.layout_of_rows(as_read, roles, settings)
        layout, remarks = replace(layout, tagged=tagged), remarks + more
    else:
        layout, event_kinds = kinds.layout_of_events(table, roles, settings, given)
    schema = Schema(
        shape=Precedent(table.names, table.width, table.delimiter),
        roles=roles,
        layout=layout,
        settings=settings,
        event_kinds=event_kinds,
        static_kinds=[given.get(index) or kinds.kind_of_static(table, index) for index in roles.static],
        time_kind=None if roles.time is None else kinds.kind_of_times(table, roles.time, settings),
        seed=seed,
        remarks=remarks,
        is_for_training=True,
    )
    return schema.on(table, roles)


def _given_kinds(table: Table, roles: Roles, settings: FileSettings) -> dict[int, str]:
    given: dict[int, str] = {}
    for kind in ("numbers", "categories"):
        for index in table.find_all(getattr(settings, kind), f"task.{kind}"):
            if index in given or index not in (*roles.static, *(roles.inputs[0] if settings.is_long else ())):
                raise table.error(
                    f"task.{kind} cannot have column {table.name(index)}. It gives one kind to a static column or to a "
                    "long table's input, and task.tokens gives it to any other."
                )
            given[index] = kind
    return given


def _is_regression(tables: list[Table], schema: Schema) -> bool:
    first, roles, settings = tables[0], schema.roles, schema.settings
    if settings.label_pattern and (roles.label is None or roles.label in roles.inputs[0]):
        raise first.error("task.label_pattern needs a column of labels to search. Set task.label, or drop it.")
    if settings.pair is not None or settings.regression != "auto":
        return settings.pair is None and bool(settings.regression)
    if roles.label is None:  # the next element of a row
        return schema.layout.tokens == "numbers"
    if roles.label in roles.inputs[0]:
        return schema.event_kinds[roles.inputs[0].index(roles.label)] == "numbers"
    if first.declared_kind(roles.label) == "categories" or first.declared.regression is not None:
        return bool(first.declared.regression)
    labels: list[str] = []
    for table in tables:
        own = roles if table is first else roles_in_test_file(table, schema.shape, roles, settings)
        texts = label_texts(table, own.label or 0, settings)
        if own.sequence is not None and not settings.cuts:  # a sequence counts once
            texts = np.array([label for _, label in set(zip(table.texts(own.sequence), texts, strict=True))])
        labels += filter(None, texts.tolist())
    return kinds.are_amounts(first, labels)
