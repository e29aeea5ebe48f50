"""Finding a schema's columns in a file: by name where both have a header, and otherwise by position."""

import itertools

import pandas as pd

from permlab.data.files.frames import Column, column_labels, find_columns, listing, named, own_columns, source_of
from permlab.data.files.roles import stem_of
from permlab.data.files.schema import Purpose, Roles, Schema
from permlab.data.lines import ContentError


def roles_in(frame: pd.DataFrame, schema: Schema, purpose: Purpose) -> Roles:
    """Any file may lack the group and the split. Outside training it may also lack the label, and one of a pair."""
    trained, source = schema.roles, source_of(frame)
    has_names = schema.shape.names and source.names and schema.shape.names != source.names
    found, steps = _by_name(frame, schema) if has_names else ({}, [])
    if not has_names or (not found and frame.shape[1] == 1):
        found, steps = _by_position(frame, schema, purpose)
    given = {
        role: find_columns(frame, schema.overrides[role], role) for role in schema.overrides.keys() & Roles._fields
    }
    if "input" in source.defaults and len(trained.input) == 1 and source.names != schema.shape.names:
        steps = source.defaults["input"][:1] if purpose != "training" else steps
    present = Roles(*([found[column] for column in columns if column in found] for columns in trained))

    may_lack = {"group", "side", *given}
    if purpose != "training":
        may_lack.add("label")
    if steps or (schema.is_pair and present.input and purpose != "training"):
        may_lack.add("input")
    for role, columns in trained._asdict().items():
        lacking = [column for column in columns if column not in found]
        if lacking and role not in may_lack:
            if has_names:
                raise ContentError(f"it has no column {lacking[0]!r}, which training had. It has {listing(frame)}.")
            raise ContentError(
                f"it has {frame.shape[1]} columns, and training had {schema.shape.width}. Match them, or set "
                "task.input."
            )

    # The very columns of training keep their order, in whichever they are named.
    for role in ("static", "input") if schema.is_long else ("static",):
        if source.names and set(given.get(role, ())) == set(getattr(present, role)):
            given.pop(role, None)
    roles = present._replace(input=steps or present.input)._replace(**given)
    if len(roles.static) != len(trained.static) or (schema.is_long and len(roles.input) != len(trained.input)):
        raise ContentError("task.input and task.static must name as many columns as they did in training.")
    if roles.sequence and not schema.is_long:
        raise ContentError("task.sequence is for a run that was trained on a long table: give one sequence a row.")
    return roles._replace(label=[], group=[]) if purpose == "predicting" else roles


def _by_name(frame: pd.DataFrame, schema: Schema) -> tuple[dict[Column, Column], list[Column]]:
    """Where the file has each column, and its steps if numbered ones go on further than in training, or stop sooner."""
    steps = schema.roles.input
    names = [column for column in schema.roles.used if isinstance(column, str) and named(frame, column)]
    found: dict[Column, Column] = {name: find_columns(frame, name, "input")[0] for name in names}
    own = [found[step] for step in itertools.takewhile(found.__contains__, steps)]
    stems = set(map(stem_of, steps))
    if not schema.layout.open_ended or len(stems) == len(steps) or not own or found.keys() & steps[len(own) :]:
        return found, []
    later = own_columns(frame)[frame.columns.get_loc(own[-1]) + 1 :] if len(own) == len(steps) else []
    known = {*found.values(), *(schema.shape.names or [])}
    return found, own + list(itertools.takewhile(lambda name: stem_of(name) in stems and name not in known, later))


def _by_position(frame: pd.DataFrame, schema: Schema, purpose: Purpose) -> tuple[dict[Column, Column], list[Column]]:
    """Where the file has each column, and its steps if a labelled file has more or fewer than training had."""
    roles, own = schema.roles, frame.columns.tolist()
    trained = column_labels(schema.shape.names, schema.shape.width)
    more = len(own_columns(frame)) - schema.shape.width
    steps = []
    if more and purpose == "training":  # such as a test file of longer series, or of shorter ones
        if not schema.layout.open_ended or more <= -len(roles.input):
            return {}, []
        end = trained.index(roles.input[-1]) + 1
        steps = [own[trained.index(step)] for step in roles.input[: len(roles.input) + more]] + own[end : end + more]
        trained[end + min(more, 0) : end] = [""] * more  # so that the columns after the steps line up
    elif more == -1 and roles.label and not schema.settings.cuts:  # all but the label
        trained.remove(roles.label[0])
    elif more:  # the input alone
        inputs = roles.input[:1] if schema.is_pair else roles.input
        trained = inputs if len(own) == len(inputs) else []
    return dict(zip(trained, own, strict=False)), steps
