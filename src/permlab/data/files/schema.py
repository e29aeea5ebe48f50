"""What each column of a file is for, and of which kind. It is inferred once, and then applied to any file."""

from dataclasses import asdict, dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from permlab.data.files.formats.hints import Precedent
from permlab.data.files.frames import Column, check_readable, source_of
from permlab.data.files.numbers import shared_decimal_mark, to_numbers
from permlab.data.files.settings import FileSettings
from permlab.data.files.times import TimeReader
from permlab.data.lines import LINES_PER_FILE, ContentError, naming_files
from permlab.data.rows import Rows

if TYPE_CHECKING:
    from permlab.data.files.account import Account

# What a file is read for. "training" needs labels, and is also for test files. "inspecting" takes any that there are.
Purpose = Literal["training", "inspecting", "predicting"]
_SETTINGS_OF_ROWS = ("missing", "time_format", "ties", "label_pattern", "exact_labels")
_SETTINGS_OF_EXAMPLES = ("next", "recent", "window", "horizon", "holdout")


class Roles(NamedTuple):
    """The columns that have each role. The label and the split have one at most."""

    input: list[Column]
    static: list[Column]
    label: list[Column]
    group: list[Column]
    side: list[Column]  # it names each row's split
    sequence: list[Column]
    time: list[Column]

    @property
    def used(self) -> list[Column]:
        return [column for columns in self for column in columns]


@dataclass(frozen=True)
class Layout:
    """How the input's cells divide into elements."""

    tokens: str  # "words", "chars", "numbers", "categories", or "mixed" for both of the last two
    per_step: int = 1
    fold_case: bool = False
    in_one_cell: bool = True  # false where each column is one value
    numeric: bool = False  # whether the values are written as numbers, so that NaN is padding and not a word
    guessed: bool = False  # whether `tokens` was "auto"
    channels_first: bool = False
    tagged: bool = False  # whether each element has a label, so that text is split at spaces alone
    open_ended: bool = False  # whether the steps are all the other columns, so that another file may have more or fewer


@dataclass(frozen=True, kw_only=True)
class Schema:
    """`Schema.infer` makes one from the training file, and `rows` applies it to that file or any other."""

    shape: Precedent  # of the training file
    roles: Roles
    settings: FileSettings
    layout: Layout = Layout("mixed")
    event_kinds: list[str] = field(default_factory=list)  # in a long table: "numbers" or "categories" for each input
    static_kinds: list[str] = field(default_factory=list)
    is_pair: bool = False  # whether each of the two inputs is an example of its own
    regression: bool = False
    seed: int = 0  # orders events with equal times
    decimal: str = "auto"
    dates: str = "auto"
    time_kind: str | None = None  # "dates", which durations count as, or "numbers"
    longest_step: float | None = None  # a longer wait for the next line is a hole, which cuts a series
    trusts_line_order: bool = False  # whether the user has said that no column holds the time
    has_valueless_events: bool = False  # whether some kinds of event have no numbers, which is then no gap
    has_untimed_facts: bool = False  # whether some kinds of event never have a time, and hold for their whole sequence
    raw_durations: bool = False  # whether a duration counts in its file's unit, and not in seconds
    remarks: list[str] = field(default_factory=list)  # what was left out, and why
    overrides: dict[str, Any] = field(default_factory=dict)  # the settings that the user gives for a new file

    @staticmethod
    def infer(frames: list[pd.DataFrame], settings: FileSettings, seed: int) -> "Schema":
        """From the first frame. A test file, if one follows, only helps to tell classes from numeric targets."""
        from permlab.data.files.inference import infer_schema  # which needs this class

        return infer_schema(frames, settings, seed)

    def rows(self, frame: pd.DataFrame, account: "Account", purpose: Purpose = "training") -> Rows:
        """The examples of a file. Their classes, groups and sides are still its texts. `account` gets the notes."""
        from permlab.data.files.examples import examples_in  # which needs this class

        with naming_files(source_of(frame).files):
            return examples_in(frame, self, account, purpose)

    @property
    def is_long(self) -> bool:
        """Whether a line is one element."""
        return bool(self.roles.sequence or self.settings.window)

    def inputs_of_kind(self, kind: str) -> list[Column]:
        """A long table's "numbers" or "categories"."""
        return [column for column, each in zip(self.roles.input, self.event_kinds, strict=False) if each == kind]

    @property
    def forecast_channel(self) -> int | None:
        """Among an element's numbers, the one whose later value is the label."""
        numbers = self.inputs_of_kind("numbers")
        is_forecast = self.settings.window and self.regression and self.roles.label[0] in numbers
        return numbers.index(self.roles.label[0]) if is_forecast else None

    def on(self, frame: pd.DataFrame, roles: Roles) -> "Schema":
        """For a file with these roles. Its decimal mark is its own, and this schema's only settles doubt."""
        check_readable(frame, roles.used)
        source = source_of(frame)
        schema = replace(self, roles=roles, shape=self.shape._replace(delimiter=source.delimiter))
        if self.settings.decimal != "auto":
            return replace(schema, decimal=self.settings.decimal)
        cells = frame[schema._numeric_columns()]
        files = cells.groupby(cells.index // LINES_PER_FILE) if source.files[1:] else [(0, cells)]
        marks = {source.defaults.get("decimal") or shared_decimal_mark(part) for _, part in files} - {None}
        if len(marks) > 1:
            raise ContentError("they differ in their decimal marks. Save them alike.")
        return replace(schema, decimal=marks.pop() or self.decimal) if marks else schema

    def _numeric_columns(self) -> list[Column]:
        """As far as their kinds are known. A label or a name such as 1,2 says nothing of the decimal mark."""
        roles = self.roles
        inputs = roles.input if self.layout.tokens == "numbers" else self.inputs_of_kind("numbers")
        static = [column for column, kind in zip(roles.static, self.static_kinds, strict=False) if kind == "numbers"]
        return inputs + static + (roles.label if self.regression else [])

    def numbers(self, column: pd.Series) -> np.ndarray:
        return to_numbers(column, self.decimal, self.shape.delimiter)

    def time_reader(self) -> TimeReader:
        settings = self.settings
        return TimeReader(settings.time_format, settings.dates, self.dates, self.time_kind == "numbers", self.numbers)

    def stored(self) -> dict[str, Any]:
        """As encoding.json has it."""
        return {
            **self.shape._asdict(),
            "roles": self.roles._asdict(),
            **{name: getattr(self, name) for name in _PLAIN_FIELDS},
            "layout": asdict(self.layout),
            "sheet": self.settings.sheet,
            "selection": {name: getattr(self.settings, name) for name in _SETTINGS_OF_ROWS + _SETTINGS_OF_EXAMPLES},
        }

    @classmethod
    def of_stored(cls, stored: dict[str, Any], overrides: dict[str, Any]) -> "Schema":
        """From encoding.json. The settings in `overrides` take the place of the stored ones."""
        settings = {"sheet": stored["sheet"]} | stored["selection"]
        if "dates" in overrides:  # one replaces the other
            settings["time_format"] = None
        return cls(
            shape=Precedent(stored["names"], stored["width"], stored["delimiter"]),
            roles=Roles(**stored["roles"]),
            layout=Layout(**stored["layout"]),
            settings=FileSettings(**settings | overrides),
            overrides=overrides,
            **{name: stored[name] for name in _PLAIN_FIELDS},
        )


_PLAIN_FIELDS = [
    each.name for each in fields(Schema) if each.name not in ("shape", "roles", "settings", "layout", "overrides")
]
