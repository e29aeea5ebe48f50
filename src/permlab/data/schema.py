"""What each column of a table is for, and of which kind. It is inferred once, and other files only apply it."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

from permlab.data.cells.times import order_of_dates, stamps_of
from permlab.data.cells.values import Complain
from permlab.data.file_settings import FileSettings
from permlab.data.formats.hints import Precedent
from permlab.data.table import Table

_FOR_PREDICT = (
    "next",
    "recent",
    "ties",
    "missing",
    "time_format",
    "label_pattern",
    "exact_labels",
    "window",
    "horizon",
    "holdout",
)
_PLAIN_FIELDS = ("event_kinds", "static_kinds", "regression", "seed", "decimal", "dates", "time_kind", "remarks")


class Roles(NamedTuple):
    """Indices of columns."""

    inputs: list[list[int]]  # of each example that a row gives
    static: list[int]
    label: int | None = None
    group: int | None = None
    side: int | None = None
    sequence: int | None = None
    time: int | None = None

    @property
    def every_input(self) -> list[int]:
        return [index for each in self.inputs for index in each]

    @property
    def used(self) -> list[int]:
        return [index for index in (*self.every_input, *self.static, *self[2:]) if index is not None]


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


@dataclass(frozen=True, kw_only=True)
class Schema:
    shape: Precedent  # of the table that `roles` count in
    roles: Roles
    layout: Layout
    settings: FileSettings
    event_kinds: list[str] = field(default_factory=list)  # in a long table: "numbers" or "categories" for each input
    static_kinds: list[str] = field(default_factory=list)
    regression: bool = False
    seed: int = 0  # orders events with equal times
    decimal: str = "auto"
    dates: str = "auto"
    time_kind: str | None = None  # "dates" or "numbers"
    remarks: list[str] = field(default_factory=list)  # what was left out and why, and warnings
    is_for_training: bool = False  # whether a word among numbered categories is a mistake, and not just unknown

    @property
    def is_long(self) -> bool:
        """Whether a line is one element."""
        return self.roles.sequence is not None or self.settings.window is not None

    @property
    def forecast_channel(self) -> int | None:
        """Among an element's numbers, the one whose later value is the label."""
        numbers = [
            index for index, kind in zip(self.roles.inputs[0], self.event_kinds, strict=False) if kind == "numbers"
        ]
        is_forecast = self.settings.window and self.regression and self.roles.label in numbers
        return numbers.index(self.roles.label or 0) if is_forecast else None

    def on(self, table: Table, roles: Roles) -> "Schema":
        """For a table with these roles. How it writes numbers and dates is its own; this schema's way settles doubt."""
        table.check_readable(roles.used)
        label, dates = [] if roles.label is None else [roles.label], self.settings.dates
        decimal = table.decimal_mark([*roles.inputs[0], *roles.static, *label]) or self.decimal
        if roles.time is not None and dates == "auto" and not self.settings.time_format:
            dates = order_of_dates(stamps_of(table.columns[roles.time]), self.dates, about_times(table, roles.time))
        return replace(self, roles=roles, decimal=decimal, dates=dates)

    def stored(self) -> dict[str, Any]:
        """As encoding.json has it."""
        label = {"label": None, "next_label": self.roles.label} if self.settings.next else {"next_label": None}
        own = {name: getattr(self, name) for name in _PLAIN_FIELDS}
        return (self.shape._asdict() | self.roles._asdict() | label | own) | {
            "layout": asdict(self.layout),
            "sheet": self.settings.sheet,
            "selection": {name: getattr(self.settings, name) for name in _FOR_PREDICT},
        }

    @classmethod
    def of_stored(cls, stored: dict[str, Any], settings: dict[str, Any]) -> "Schema":
        """From encoding.json. `settings` take the place of the stored ones."""
        settings = {"time_format": None} | settings if "dates" in settings else settings  # one replaces the other
        label = stored["next_label"] if stored["label"] is None else stored["label"]
        roles = Roles(
            stored["inputs"], stored["static"], label, stored["group"], None, stored["sequence"], stored["time"]
        )
        return cls(
            shape=Precedent(stored["names"], stored["width"], stored["delimiter"]),
            roles=roles,
            layout=Layout(**stored["layout"]),
            settings=FileSettings(**{"sheet": stored["sheet"], **stored["selection"], **settings}),
            **{name: stored[name] for name in _PLAIN_FIELDS},
        )


def about_times(table: Table, index: int) -> Complain:
    def complain(row: int, problem: str) -> Exception:
        time = str(table.columns[index][row])[:40]
        return table.lines.error(row, f"the time {time!r} in column {table.name(index)} {problem}")

    return complain
