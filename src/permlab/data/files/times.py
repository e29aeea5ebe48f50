"""A column of times as numbers that sort alike. Dates are rewritten as ISO, which pandas reads without guessing."""

import re
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from permlab.data.files.table import FileError, Table
from permlab.data.files.values import Complain, mostly_numeric, settle_decimal, to_numbers

if TYPE_CHECKING:
    from pandas import Series

DATE_ORDERS = {"day_first": r"\3-\2-\1", "month_first": r"\3-\1-\2", "year_first": r"\1-\2-\3"}
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_ISO = r"\d{4}-\d\d-\d\d(?:[ T][\d:.+Z-]+)?"
_YEAR_FIRST = r"^(\d{4})[./年-] ?(\d\d?)[./月-] ?(\d\d?)[.日]?"
_YEAR_LAST = r"^(\d\d?)[./-] ?(\d\d?)[./-] ?(\d{4}|\d\d)\.?"
_DIGITS_THEN_YEAR = r"([0-3]?\d[0-3]\d|(0\d|1[0-2])\.)(19|20)\d\d"  # they would pass for numbers
_SPAN = r"-?\d+ DAYS?,? \+?[\d:.]+|\d+:\d\d(?::\d\d(?:\.\d+)?)?"
_ZONE = r":\d\d(?:\.\d+)? ?(?:[AP]M ?)?(?:Z|[-+]\d\d(?::?\d\d)?)$"
_DATE = re.compile(rf"({_YEAR_FIRST}|{_YEAR_LAST})(,?[ T]+\d\d?:\d\d.{{0,30}})?")
_REWRITINGS = (  # a month's name is <ITS NUMBER> by now
    (r"^(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? +| \([A-Z ]+\)$", ""),
    (r"^(\d\d?)(?:ST|ND|RD|TH)?[ ./-]*<(\d+)>[ ,/-]*(\d{4})(?::|\b)", r"\3-\2-\1 "),
    (r"^<(\d+)> *(\d\d?)(?:ST|ND|RD|TH)?[ ,]+(\d{4})", r"\3-\1-\2"),
    (r"^(\d{4})[ /-]<(\d+)>[ /-]", r"\1-\2-"),
    (r"^(\d\d?)[ /-]<(\d+)>[ /-](\d\d)\b", r"\1-\2-\3"),
    (r"^<?(\d\d?)>?[ ./-](\d{4})$", r"\2-\1-1"),
    (r"^(\d\d?)(\d\d)(\d{4})$", r"\1-\2-\3"),
    (r"(^|[ T])(\d\d?) ?([AP]M)", r"\1\2:00 \3"),
    (r"^(\d\d?:[\d:]+ ?[AP]M)$", r"2000-1-1 \1"),
    (r"(:\d\d),(\d)", r"\1.\2"),
    (r" ?(?:UTC|GMT)?([-+]\d\d:?\d\d)(?: UTC)?$", r"\1"),
    (r" ?(?:UTC|GMT)$", "Z"),
    (r",? +", " "),
)


def is_date(text: str) -> bool:
    return bool(_DATE.fullmatch(text))


def times_of(table: Table, index: int, texts: list[str], dates: str) -> np.ndarray:
    """The times that `texts` give, one for each row. `dates` is the user's setting.

    `table.dates`, which may be the training file's, settles doubt, and is set to the order that was used.
    """
    import pandas as pd

    codes, distinct = pd.factorize(pd.Series(texts, dtype="string[pyarrow]"))
    stamps, usual, table.dates = pd.Series(distinct).str.upper(), table.dates, "auto"

    def complain(text: int, problem: str) -> FileError:
        row = int((codes == text).argmax())
        return table.error(row, f"the time {texts[row][:40]!r} in column {table.name(index)} {problem}")

    are_numbers = mostly_numeric([text.lstrip("0") or "0" for text in distinct[:: len(distinct) // 200 + 1]])
    if _all_match(stamps, _ISO):  # the usual case, which needs none of the rewriting
        times = _checked(pd.to_datetime(stamps, format="ISO8601", utc=True, errors="coerce"), stamps, complain)
    elif are_numbers and not (_all_match(stamps, _DIGITS_THEN_YEAR) or is_date(distinct[0])):
        times = _numbers(
            table, index, distinct.tolist(), lambda text, problem: complain(text, f"is refused: {problem}")
        )
    elif _all_match(stamps, _SPAN):
        times = _spans(stamps, complain)
    else:
        times, table.dates = _dates(stamps, dates, usual, complain)
    return times[codes]


def _all_match(stamps: "Series", pattern: str) -> bool:
    return bool(stamps.str.fullmatch(f"(?:{pattern})").all())  # pandas 2.2 would anchor only the outer alternatives


def _numbers(table: Table, index: int, texts: list[str], complain: Complain) -> np.ndarray:
    with suppress(ValueError, OverflowError):
        return np.array(texts, dtype=np.int64)  # nanoseconds since 1970 would lose their last digits as floats
    settle_decimal(table, [index])
    return to_numbers(texts, table, complain)


def _spans(stamps: "Series", complain: Complain) -> np.ndarray:
    import pandas as pd

    has_seconds = (stamps.str.count(":") > 1).to_numpy(dtype=bool)
    if (differs := has_seconds != has_seconds[0]).any():
        problem = "has other parts than the first, so minutes may be hours: write all as H:MM:SS."
        raise complain(int(differs.argmax()), problem)
    spans = pd.to_timedelta(stamps.str.lower() + ("" if has_seconds[0] else ":00"), errors="coerce")
    return _checked(spans, stamps, complain)


def _dates(stamps: "Series", dates: str, usual: str, complain: Complain) -> tuple[np.ndarray, str]:
    """With the order of their parts. If the year is not plainly first, one order must fit all, and no other may."""
    stamps = stamps.str.normalize("NFKC") if stamps.str.contains("[^ -~]").any() else stamps
    has_names = stamps.str.contains("|".join(_MONTHS)).any()
    for number, name in enumerate(_MONTHS if has_names else (), 1):
        stamps = stamps.str.replace(rf"{name}[A-Z]*\.?", f"<{number}>", regex=True)
    for old, new in _REWRITINGS:
        stamps = stamps.str.replace(old, new, regex=True)
    if not stamps.str.match(_YEAR_LAST).any():
        return _checked(_parsed(stamps), stamps, complain), "auto"
    unfit = {"month_first": has_names, "year_first": stamps.str.match(r"\d\d?[./-] ?\d\d?[./-] ?\d{4}").any()}
    orders = [order for order in DATE_ORDERS if not unfit.get(order)] if dates == "auto" else [dates]
    readings = {order: _parsed(stamps.str.replace(_YEAR_LAST, DATE_ORDERS[order], regex=True)) for order in orders}
    fitting = [order for order, times in readings.items() if not times.isna().any()]
    fitting = [usual] if usual in fitting else fitting
    for other in fitting[1:]:
        if (differs := readings[fitting[0]] != readings[other]).any():
            options = " or ".join(f"task.dates={order}" for order in fitting)
            raise complain(int(differs.argmax()), f"can be read in several ways, as all the others can: set {options}.")
    best = fitting[0] if fitting else min(readings, key=lambda order: readings[order].isna().sum())
    return _checked(readings[best], stamps, complain, f", with the {best.replace('_', ' ')}"), best


def _parsed(stamps: "Series") -> "Series":
    """From dates with the year first, and perhaps a clock and a zone. NaT where that fails."""
    import pandas as pd

    plain = stamps
    for old, new in (
        (r"^(69|[7-9]\d)-(\d\d?-)", r"19\1-\2"),
        (r"^(\d\d)-(\d\d?-)", r"20\1-\2"),
        (_YEAR_FIRST, r"\1-\2-\3"),
        (r" ?[AP]M| $", ""),
    ):
        plain = plain.str.replace(old, new, regex=True)
    times = pd.to_datetime(plain.where(plain.str.match(r"\d")), format="ISO8601", utc=True, errors="coerce")
    is_twelve = stamps.str.contains(r"[ T]12:\d\d[\d:.]* ?[AP]M").to_numpy(dtype=int)
    is_afternoon = stamps.str.contains(r"[ T](?:0?\d|1[0-2]):\d\d[\d:.]* ?PM").to_numpy(dtype=int)
    return times + pd.to_timedelta(12 * (is_afternoon - is_twelve), unit="h")


def _checked(times: "Series", stamps: "Series", complain: Complain, how: str = "") -> np.ndarray:
    if (is_unread := times.isna()).any():
        problem = f"cannot be read{how}. Write numbers, or whole dates such as 2024-03-31 14:05:00+01:00."
        raise complain(int(is_unread.argmax()), problem)
    has_zone = stamps.str.contains(_ZONE).to_numpy(dtype=bool)
    if (differs := has_zone != has_zone[0]).any():
        text = int(differs.argmax())
        which = "has a time zone, and the first has none" if has_zone[text] else "has no time zone, and the first has"
        raise complain(text, f"{which}: give all one, or none.")
    return times.astype("int64").to_numpy()
