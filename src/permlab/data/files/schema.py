"""The schema, which gives each column's role and kind, and how its columns are found in another file.

A schema is inferred once from the training file, stored in encoding.json, and then applied to any file.
"""

import itertools
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from permlab.data.files.cells import detect_decimal_mark, to_numbers
from permlab.data.files.frames import (
    Column,
    check_readable,
    column_labels,
    columns_named,
    data_columns,
    find_columns,
    format_columns,
    info_of,
    name_stem,
)
from permlab.data.files.read_options import TableShape
from permlab.data.files.settings import FileSettings
from permlab.data.files.times import TimeReader
from permlab.data.lines import LINES_PER_FILE, ContentError

# Why a file is read. "training" needs labels, and covers a task's test file too. "inspecting" uses labels if the file
# has them, and "predicting" ignores them.
Purpose = Literal["training", "inspecting", "predicting"]
_STORED_SETTINGS = (
    "missing",
    "time_format",
    "ties",
    "label_pattern",
    "exact_labels",
    "next",
    "recent",
    "window",
    "horizon",
    "holdout",
)


class Roles(NamedTuple):
    """The columns that have each role.

    Each field is named for its `task.*` setting, except `side`, which is the column of task.split. `label` and `side`
    have at most one column.
    """

    input: list[Column]
    static: list[Column]
    label: list[Column]
    group: list[Column]
    side: list[Column]
    sequence: list[Column]
    time: list[Column]

    @property
    def used(self) -> list[Column]:
        """All the columns that have a role."""
        return list(itertools.chain(*self))


@dataclass(frozen=True)
class InputLayout:
    """How the cells of the input columns divide into elements.

    Attributes:
        tokens: "words", "chars", "numbers", "categories", or "mixed" for both numbers and categories.
        per_step: How many adjacent values form one element.
        fold_case: Whether tokens that differ only in case are the same.
        in_one_cell: Whether a cell holds a whole sequence. Otherwise each column holds one value.
        numeric: Whether the values are written as numbers, so that NaN is padding and not a word.
        guessed: Whether `tokens` was inferred, and not given by the user.
        channels_first: Whether a row with two axes is (channels, length).
        tagged: Whether each element has a label of its own.
        open_ended: Whether the steps are all the remaining columns, so that another file may have more or fewer.
    """

    tokens: str
    per_step: int = 1
    fold_case: bool = False
    in_one_cell: bool = True
    numeric: bool = False
    guessed: bool = False
    channels_first: bool = False
    tagged: bool = False
    open_ended: bool = False


@dataclass(frozen=True, kw_only=True)
class Schema:
    """Everything that is needed to turn a file's cells into rows. `inference.infer_schema` makes one.

    A long table is one in which each line is one element, as in an event log or a series.

    Attributes:
        shape: The header, width and delimiter of the training file.
        roles: The columns that have each role.
        settings: The user's settings, with the defaults that the format implies.
        layout: How the input divides into elements.
        event_kinds: In a long table, "numbers" or "categories" for each input column.
        static_kinds: "numbers" or "categories" for each static column.
        is_pair: Whether each of the two input columns is an example of its own.
        regression: Whether the labels are regression targets, and not classes.
        seed: Fixes the random order of events with equal times.
        decimal: The decimal mark: "point", "comma", or "auto" if the file has shown none.
        dates: The order of day, month and year, or "auto" if the file has shown none.
        time_kind: "dates" (which includes durations), "numbers", or None without times.
        longest_step: The longest wait between two steps of a series. A longer one is a hole, which no window spans.
        trusts_line_order: Whether the user has said that the lines are in order, with task.time=false.
        has_valueless_events: Whether some kinds of event never have a number, which then does not count as missing.
        has_untimed_facts: Whether some kinds of event never have a time, and hold for their whole sequence.
        raw_durations: Whether durations count in the file's own unit, and not in seconds, as in runs of format 1.
        remarks: Sentences on which columns were left out or taken as the group, and why.
        overrides: The settings that the user gives for a new file.
    """

    shape: TableShape
    roles: Roles
    settings: FileSettings
    layout: InputLayout = InputLayout("mixed")
    event_kinds: list[str] = field(default_factory=list)
    static_kinds: list[str] = field(default_factory=list)
    is_pair: bool = False
    regression: bool = False
    seed: int = 0
    decimal: str = "auto"
    dates: str = "auto"
    time_kind: str | None = None
    longest_step: float | None = None
    trusts_line_order: bool = False
    has_valueless_events: bool = False
    has_untimed_facts: bool = False
    raw_durations: bool = False
    remarks: list[str] = field(default_factory=list)
    overrides: dict[str, Any] = field(default_factory=dict)

    @property
    def is_long(self) -> bool:
        """Whether each line is one element."""
        return bool(self.roles.sequence or self.settings.window)

    @property
    def forecast_channel(self) -> int | None:
        """In a forecast, the index of the forecast column among an element's numbers. Otherwise None."""
        numbers = self.inputs_of_kind("numbers")
        is_forecast = self.settings.window and self.regression and self.roles.label[0] in numbers
        return numbers.index(self.roles.label[0]) if is_forecast else None

    def inputs_of_kind(self, kind: str) -> list[Column]:
        """Return the input columns of a long table that hold "numbers", or those that hold "categories"."""
        return columns_of_kind(self.roles.input, self.event_kinds, kind)

    def to_numbers(self, column: pd.Series) -> np.ndarray:
        """Parse a column of numbers with the file's decimal mark."""
        return to_numbers(column, self.decimal, self.shape.delimiter)

    def time_reader(self) -> TimeReader:
        settings = self.settings
        digits_are_numbers = self.time_kind == "numbers"
        return TimeReader(settings.time_format, settings.dates, self.dates, digits_are_numbers, self.to_numbers)

    def for_file(self, frame: pd.DataFrame, purpose: Purpose) -> "Schema":
        """Return this schema with the columns, the delimiter and the decimal mark that a file has."""
        return replace(self, roles=match_roles(frame, self, purpose)).with_decimal_mark(frame)

    def with_decimal_mark(self, frame: pd.DataFrame) -> "Schema":
        """Return this schema with a file's delimiter and decimal mark. If the file shows no mark, the old one stays.

        Only columns that are known to hold numbers count, since a label or a name such as 1,2 shows no mark.
        """
        roles = self.roles
        check_readable(frame, roles.used)
        info = info_of(frame)
        decimal = self.settings.decimal
        if decimal == "auto":
            inputs = roles.input if self.layout.tokens == "numbers" else self.inputs_of_kind("numbers")
            static = columns_of_kind(roles.static, self.static_kinds, "numbers")
            cells = frame[inputs + static + (roles.label if self.regression else [])]
            by_file = cells.groupby(cells.index // LINES_PER_FILE) if info.files[1:] else [(0, cells)]
            marks = {info.defaults.get("decimal") or detect_decimal_mark(part) for _, part in by_file} - {None}
            if len(marks) > 1:
                raise ContentError("the files differ in their decimal marks. Save them all with the same one.")
            decimal = next(filter(None, marks), self.decimal)
        return replace(self, decimal=decimal, shape=self.shape._replace(delimiter=info.delimiter))

    def stored(self) -> dict[str, Any]:
        """Return the schema as encoding.json holds it."""
        return {
            **self.shape._asdict(),
            "roles": self.roles._asdict(),
            **{name: getattr(self, name) for name in _PLAIN_FIELDS},
            "layout": asdict(self.layout),
            "sheet": self.settings.sheet,
            "selection": {name: getattr(self.settings, name) for name in _STORED_SETTINGS},
        }

    @classmethod
    def from_stored(cls, stored: dict[str, Any], overrides: dict[str, Any]) -> "Schema":
        """Rebuild a schema from encoding.json. The settings in `overrides` replace the stored ones."""
        settings = {"sheet": stored["sheet"]} | stored["selection"]
        if "dates" in overrides:  # the two settings conflict
            settings["time_format"] = None
        return cls(
            shape=TableShape(stored["names"], stored["width"], stored["delimiter"]),
            roles=Roles(**stored["roles"]),
            layout=InputLayout(**stored["layout"]),
            settings=FileSettings(**settings | overrides),
            overrides=overrides,
            **{name: stored[name] for name in _PLAIN_FIELDS},
        )


_PLAIN_FIELDS = [
    each.name for each in fields(Schema) if each.name not in ("shape", "roles", "settings", "layout", "overrides")
]


def columns_of_kind(columns: list[Column], kinds: list[str], kind: str) -> list[Column]:
    """Return the columns whose entry in `kinds` is `kind`. Before the kinds are inferred, there are none."""
    return [column for column, each in zip(columns, kinds, strict=False) if each == kind]


def match_roles(frame: pd.DataFrame, schema: Schema, purpose: Purpose) -> Roles:
    """Find the schema's columns in a file: by name if both have a header, and otherwise by position.

    Any file may lack the group and the split. Outside training it may also lack the label, and one column of a pair.
    """
    trained = schema.roles
    info = info_of(frame)
    is_training = purpose == "training"
    header_differs = schema.shape.names != info.names
    uses_names = schema.shape.names and info.names and header_differs
    # `found` maps a trained column to the file's. `steps` replaces the input if the file has more or fewer steps.
    found, steps = _match_by_name(frame, schema) if uses_names else ({}, [])
    if not uses_names or (not found and frame.shape[1] == 1):
        found, steps = _match_by_position(frame, schema, is_training)
    if "input" in info.defaults and len(trained.input) == 1 and header_differs and not is_training:
        steps = info.defaults["input"][:1]
    present = Roles(*([found[column] for column in columns if column in found] for columns in trained))
    given = {
        role: find_columns(frame, value, role) for role, value in schema.overrides.items() if role in Roles._fields
    }

    optional = {"group", "side", *given}
    if not is_training:
        optional.add("label")
    if steps or (schema.is_pair and present.input and not is_training):
        optional.add("input")
    for role, columns in trained._asdict().items():
        for column in columns:
            if column in found or role in optional:
                continue
            if uses_names:
                raise ContentError(
                    f"there is no column {column!r}, which training had. The columns are {format_columns(frame)}."
                )
            raise ContentError(
                f"there are {frame.shape[1]} columns, but training had {schema.shape.width}. Give the same columns, "
                "or set task.input."
            )

    # If the user names the trained columns again, they keep their trained order.
    for role in ("static", "input") if schema.is_long else ("static",):
        if info.names and set(given.get(role, ())) == set(getattr(present, role)):
            given.pop(role, None)
    roles = present._replace(input=steps or present.input)._replace(**given)
    if len(roles.static) != len(trained.static) or (schema.is_long and len(roles.input) != len(trained.input)):
        raise ContentError("task.input and task.static must name as many columns as they did in training.")
    if roles.sequence and not schema.is_long:
        raise ContentError("this run was trained with a whole sequence in each row. Give such rows, not task.sequence.")
    return roles._replace(label=[], group=[]) if purpose == "predicting" else roles


def _match_by_name(frame: pd.DataFrame, schema: Schema) -> tuple[dict[Column, Column], list[Column]]:
    """Map trained columns to the file's. Also return its steps, if they are numbered and may stop sooner or later."""
    names = [column for column in schema.roles.used if isinstance(column, str) and columns_named(frame, column)]
    found: dict[Column, Column] = {name: find_columns(frame, name, "input")[0] for name in names}

    trained_steps = schema.roles.input
    steps = [found[step] for step in itertools.takewhile(found.__contains__, trained_steps)]
    stems = set(map(name_stem, trained_steps))
    are_numbered = len(stems) < len(trained_steps)
    skips_a_step = found.keys() & trained_steps[len(steps) :]
    if not (schema.layout.open_ended and are_numbered and steps) or skips_a_step:
        return found, []
    if len(steps) == len(trained_steps):
        known = {*found.values(), *(schema.shape.names or [])}
        later = data_columns(frame)[frame.columns.get_loc(steps[-1]) + 1 :]
        steps += itertools.takewhile(lambda name: name_stem(name) in stems and name not in known, later)
    return found, steps


def _match_by_position(
    frame: pd.DataFrame, schema: Schema, is_training: bool
) -> tuple[dict[Column, Column], list[Column]]:
    """Map trained columns to the file's. Also return its steps, if a test file has more or fewer than training had."""
    inputs = schema.roles.input
    label = schema.roles.label
    columns = frame.columns.tolist()
    trained = column_labels(schema.shape.names, schema.shape.width)
    extra = len(data_columns(frame)) - schema.shape.width
    steps = []
    if extra and is_training:
        step_count = len(inputs) + extra
        if not schema.layout.open_ended or step_count <= 0:
            return {}, []
        end = trained.index(inputs[-1]) + 1
        steps = [columns[trained.index(step)] for step in inputs[:step_count]] + columns[end : end + extra]
        trained[end + min(extra, 0) : end] = [""] * extra  # so that the columns after the steps line up
    elif extra == -1 and label and not schema.settings.makes_windows_or_prefixes:  # all columns but the label
        trained.remove(label[0])
    elif extra:  # the input alone
        inputs = inputs[:1] if schema.is_pair else inputs
        trained = inputs if len(columns) == len(inputs) else []
    return dict(zip(trained, columns, strict=False)), steps
