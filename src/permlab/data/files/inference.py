"""Inferring a file's schema. docs/files.md lists the rules."""

from dataclasses import replace

import pandas as pd

from permlab.data.files import kinds
from permlab.data.files.account import Account
from permlab.data.files.cells import texts
from permlab.data.files.events import timeline, untimed_facts
from permlab.data.files.formats.hints import Precedent
from permlab.data.files.formats.xes import ACTIVITY, CASE, TIME
from permlab.data.files.frames import Column, Source, declared_kind, find_columns, named, own_columns, source_of
from permlab.data.files.groups import implied_group
from permlab.data.files.labels import label_texts, with_tags_as_lists
from permlab.data.files.log_signs import advice_on, check_is_no_log
from permlab.data.files.matching import roles_in
from permlab.data.files.roles import remarks_on, roles_of
from permlab.data.files.schema import Schema
from permlab.data.files.settings import FileSettings
from permlab.data.files.times import lacks_time
from permlab.data.files.windows import longest_step
from permlab.data.lines import ContentError, naming_files
from permlab.phrases import those_that_apply


def infer_schema(frames: list[pd.DataFrame], settings: FileSettings, seed: int) -> Schema:
    frame = frames[0]
    source = source_of(frame)
    _check_format_settings(list(map(source_of, frames)), settings)
    settings = _with_defaults(settings, frame)
    try:
        roles = roles_of(frame, settings)
        schema = Schema(
            shape=Precedent(source.names, len(own_columns(frame)), source.delimiter),
            roles=roles,
            settings=settings,
            is_pair=settings.pair is not None,
            trusts_line_order=settings.time is False,
            seed=seed,
        ).on(frame, roles)
        given = _given_kinds(frame, schema)
        schema = _of_events(frame, schema, given) if schema.is_long else _of_rows(frame, schema)
    except ContentError as error:
        is_long = settings.window or settings.sequence is not None
        raise ContentError(f"{error}{'' if is_long else advice_on(frame)}", error.line) from error

    static_kinds = [given.get(column) or kinds.kind_of_static(frame[column]) for column in roles.static]
    regression = not schema.layout.tagged and _is_regression(frames, schema)
    schema = replace(schema, static_kinds=static_kinds, regression=regression).on(frame, roles)
    group, remarks = (roles.group, []) if roles.group else implied_group(frame, schema)
    roles = roles._replace(group=group)
    return replace(schema, roles=roles, remarks=remarks_on(frame, roles, settings) + remarks)


def _check_format_settings(sources: list[Source], settings: FileSettings) -> None:
    """Refuse settings for a format that none of the files has."""
    has_sheet = any(source.description.startswith("sheet") for source in sources)
    has_delimiter = any(source.delimiter for source in sources)
    unused = {
        "sheet": settings.sheet is not None and not has_sheet,
        "delimiter": settings.delimiter != "auto" and not has_delimiter,
        "header": settings.header is False and not (has_sheet or has_delimiter),
    }
    if names := those_that_apply(unused):
        raise ContentError(f"task.{names[0]} does not apply to its format ({sources[0].description}): drop it.")


def _with_defaults(settings: FileSettings, frame: pd.DataFrame) -> FileSettings:
    """With the settings that the format implies. A log needs none if it has the column names of XES and pm4py."""
    defaults = source_of(frame).defaults
    defaults = {name: defaults[name] for name in ("sequence", "time", "ties") if name in defaults}
    is_by_rows = settings.pair or settings.per_step > 1 or settings.tokens in ("words", "chars")
    if settings.sequence is None and not is_by_rows and named(frame, CASE) and named(frame, ACTIVITY):
        defaults |= {"sequence": CASE, "input": ACTIVITY, "time": TIME if named(frame, TIME) else None}
    given = settings.by_name()
    return FileSettings(**given | {name: value for name, value in defaults.items() if given[name] in (None, "auto")})


def _given_kinds(frame: pd.DataFrame, schema: Schema) -> dict[Column, str]:
    roles, given = schema.roles, {}
    allowed = roles.static + roles.input if schema.is_long else roles.static
    for kind, others in (("numbers", roles.time), ("categories", [])):
        for column in find_columns(frame, getattr(schema.settings, kind), kind):
            if column in given or column not in allowed + others:
                raise ContentError(
                    f"task.{kind} cannot have column {column!r}. It gives one kind to a static column or to a long "
                    "table's input, and task.tokens gives it to any other."
                )
            given[column] = kind
    return given


def _of_rows(frame: pd.DataFrame, schema: Schema) -> Schema:
    """For a table with a sequence on each line."""
    roles, settings = schema.roles, schema.settings
    check_is_no_log(frame, roles, settings)
    tagged = kinds.has_tags(frame, roles)
    layout = kinds.layout_of_rows(with_tags_as_lists(frame, roles, settings) if tagged else frame, schema)
    open_ended = settings.input is None and len(roles.input) > 1 and not schema.is_pair
    return replace(schema, layout=replace(layout, tagged=tagged, open_ended=open_ended))


def _of_events(frame: pd.DataFrame, schema: Schema, given: dict[Column, str]) -> Schema:
    """For a long table."""
    roles, settings = schema.roles, schema.settings
    layout, event_kinds = kinds.layout_of_events(frame, roles, settings, given)
    schema = replace(schema, layout=layout, event_kinds=event_kinds).on(frame, roles)
    names = schema.inputs_of_kind("categories")
    if names and not settings.window:
        schema = replace(
            schema,
            has_valueless_events=_has_valueless_events(frame, schema),
            has_untimed_facts=bool(roles.time) and _has_untimed_facts(frame, schema),
        )
    if not roles.time:
        return schema
    reader = replace(schema.time_reader(), are_numbers=not given.keys().isdisjoint(roles.time))
    events = timeline(frame, schema, reader, Account())
    is_dated = events["time"].dtype.kind in "Mm"
    schema = replace(schema, dates=reader.order, time_kind="dates" if is_dated else "numbers")
    return replace(schema, longest_step=longest_step(events)) if settings.window else schema


def _has_valueless_events(frame: pd.DataFrame, schema: Schema) -> bool:
    """Whether most of a column's gaps are in kinds of event that never have its number, as an admission has no dose."""
    for column in schema.inputs_of_kind("numbers"):
        is_gap = pd.Series(schema.numbers(frame[column]), frame.index).isna()
        never_has = is_gap.groupby(texts(frame[schema.inputs_of_kind("categories")[0]])).transform("all")
        if 2 * never_has.sum() > is_gap.sum() > 1:
            return True
    return False


def _has_untimed_facts(frame: pd.DataFrame, schema: Schema) -> bool:
    """Whether most sequences have a kind of event that never has a time, as a patient's sex has none."""
    is_untimed = lacks_time(frame[schema.roles.time])
    if not is_untimed.any():
        return False
    sequences = frame[schema.roles.sequence]
    facts = sequences[untimed_facts(frame, schema, is_untimed)]
    return 2 * len(facts.drop_duplicates()) > len(sequences.drop_duplicates())


def _is_regression(frames: list[pd.DataFrame], schema: Schema) -> bool:
    roles, settings = schema.roles, schema.settings
    label = roles.label[0] if roles.label else None
    if settings.label_pattern and (label is None or label in roles.input):
        raise ContentError("task.label_pattern needs a column of labels to search. Set task.label, or drop it.")
    if schema.is_pair or settings.regression != "auto":
        return not schema.is_pair and bool(settings.regression)
    if label is None:  # the next element of a row
        return schema.layout.tokens == "numbers"
    if label in roles.input:
        return label in schema.inputs_of_kind("numbers")
    declared = source_of(frames[0]).defaults.get("regression")
    if declared is not None or declared_kind(label) == "categories":
        return bool(declared)
    labels = []
    for frame in frames:
        with naming_files(source_of(frame).files):
            own = roles_in(frame, schema, "training")
            texts = label_texts(frame, own.label[0], settings)
            if own.sequence and not settings.cuts:  # a sequence counts once
                texts = texts[~pd.concat([texts, frame[own.sequence].astype(str)], axis=1).duplicated()]
        labels.append(texts)
    return kinds.are_quantities(pd.concat(labels).value_counts())
