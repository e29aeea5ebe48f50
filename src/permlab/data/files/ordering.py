"""The order of a long table's lines: by their times, with ties and copies, or as they stand."""

import numpy as np
import pandas as pd

from permlab.data.files.account import Account
from permlab.data.files.cells import text_of
from permlab.data.files.labels import label_texts
from permlab.data.files.roles import is_calendar_name, is_monotonic, is_time_column
from permlab.data.files.schema import Purpose, Schema
from permlab.data.files.times import TimeReader, as_numbers, lacks_time
from permlab.data.lines import ContentError
from permlab.data.rows import Rows
from permlab.seeds import derive_seed

_RARE_COPIES = 0.01  # of the lines
_HALF_A_DAY = pd.Timedelta(hours=12)
# The shares of steps that may go back. A month goes back once a year, and a duration at every other step.
_SHUFFLED, _REVERSED = 0.4, 0.7


def written_time(frame: pd.DataFrame, line: int, schema: Schema) -> str:
    return " ".join(text_of(frame.at[line, column]) for column in schema.roles.time)


def order_by_time(
    frame: pd.DataFrame, placed: pd.DataFrame, events: Rows, schema: Schema, account: Account, purpose: Purpose
) -> np.ndarray:
    """The order of the events, without any that were written twice. `placed` is their `timeline`.

    Ties are sorted by their contents before they are shuffled, so that the order of the lines has no say.
    """
    settings, times = schema.settings, placed["time"]
    _check_midnight(placed)
    owners, is_timed = placed["owner"].to_numpy(), placed["is_timed"].to_numpy()
    keys = [is_timed, times.to_numpy(np.int64 if times.dtype.kind in "Mm" else None), owners]
    contents = _contents(frame, events, schema)
    order = np.lexsort(keys if settings.ties == "file" else contents + keys)
    ties_previous = _equals_previous(keys, order) & is_timed[order]
    is_copy = ties_previous & _equals_previous(contents, order)

    if settings.ties == "auto" and settings.cuts and (copies := is_copy.sum()):
        # They may be meant if other events share their times as well, or if they are few and events often recur.
        recurring = pd.DataFrame({"owner": owners, "content": contents[-1]}).duplicated().sum() - copies
        if settings.window or copies > max(ties_previous.sum() - copies, min(recurring, _RARE_COPIES * len(order))):
            account.drop(copies, "lines that repeat an event and its time")
            order, ties_previous, is_copy = (each[~is_copy] for each in (order, ties_previous, is_copy))

    if settings.window and ties_previous.any():
        line = frame.index[order[ties_previous.argmax()]]
        raise ContentError(
            f"the time {written_time(frame, line, schema)!r} stands twice in one series. If the file holds several, "
            "name them with task.sequence, which may be a [list].",
            line,
        )
    tied = ties_previous | np.roll(ties_previous, -1)
    if settings.ties == "auto" and purpose == "training" and tied.mean() > 0.5 and (ties_previous != is_copy).any():
        raise ContentError(
            f"{tied.mean():.0%} of its events have the time of another in their sequence. Set task.ties=file if the "
            "lines are in their true order, or task.ties=random if that is not known."
        )
    if tied.any():
        how = "the file's order" if settings.ties == "file" else "a random order (task.ties=file keeps the file's)"
        account.say(f"{tied.sum():,} events ({tied.mean():.1%}) are tied with another of their sequence, in {how}.")
    if settings.ties == "file":
        return order
    draws = np.random.default_rng(derive_seed(schema.seed, "ties")).random(len(order))
    return order[np.lexsort((draws, np.cumsum(~ties_previous)))]


def _contents(frame: pd.DataFrame, events: Rows, schema: Schema) -> list[np.ndarray]:
    """Columns that sort the events by their numbers, their tokens and their labels."""
    contents = [] if events.values is None else list(events.values.T)
    if events.codes is not None:
        contents += list(_ranks(events.tokens)[events.codes].T)
    if events.per_element:
        contents.append(_ranks(label_texts(frame, schema.roles.label[0], schema.settings)))
    return contents


def _ranks(keys: object) -> np.ndarray:
    return pd.factorize(np.asarray(keys, object), sort=True)[0]


def _equals_previous(columns: list[np.ndarray], order: np.ndarray) -> np.ndarray:
    """For each row in that order, whether it equals the one before in all these columns. Gaps count as equal."""
    pairs = ((column[order[1:]], column[order[:-1]]) for column in columns)
    return np.append(False, np.all([(one == other) | (pd.isna(one) & pd.isna(other)) for one, other in pairs], 0))


def _check_midnight(placed: pd.DataFrame) -> None:
    """Refuse times of day whose lines only ever go back by most of a day, as from 23:40 to 00:20."""
    times = placed["time"]
    if times.dtype.kind == "m" and times.max() < 2 * _HALF_A_DAY:
        steps = times.groupby(placed["owner"]).diff()
        falls = steps[steps < pd.Timedelta(0)]
        if len(falls) and falls.max() < -_HALF_A_DAY:
            remedy = "Add the date to task.time, or set task.time=false if the lines are in order."
            raise ContentError(f"its times of day seem to pass midnight. {remedy}", falls.index[0])


def check_order_of_lines(frame: pd.DataFrame, owners: pd.Series, schema: Schema, purpose: Purpose) -> None:
    """Refuse lines that go back in a column which seems to hold their times."""
    roles, is_series = schema.roles, schema.settings.window
    for name, column in frame.drop(columns=roles.sequence + roles.label if is_series else roles.used).items():
        may_be_time = is_time_column(column) or (is_series and (is_calendar_name(name) or is_monotonic(column)))
        if may_be_time and _goes_back(column, owners, is_strict=purpose == "training"):
            raise ContentError(
                f"its lines do not seem to be in the order of column {name!r}. Set task.time={name} if that is their "
                "time, or task.time=false if the lines are in order."
            )


def _goes_back(column: pd.Series, owners: pd.Series, is_strict: bool) -> bool:
    """Whether the lines are in reverse order. If `is_strict`, shuffled lines and unreadable dates count too."""
    cells = column.to_frame()
    cells = cells[~lacks_time(cells)]
    if cells.empty:
        return False
    try:
        times = TimeReader(order="day_first", are_numbers=True).read(cells)
    except ContentError:
        return is_strict and not is_calendar_name(column.name)
    steps = pd.Series(as_numbers(times), times.index).groupby(owners).diff()
    # Under a longer name, such as response_time, numbers may well be durations.
    is_surely_time = times.dtype.kind == "M" or str(column.name).isalpha()
    most = _SHUFFLED if is_strict and is_surely_time else _REVERSED
    return bool((steps < 0).sum() > max(3, most * (steps.abs() > 0).sum()))
