"""Times: numbers, dates, periods and durations, in one column or several.

pandas reads the dates. What it would have to guess is settled here, or refused.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from permlab.data.files.cells import GAPS, map_distinct, refuse_cells, sample, text_of
from permlab.data.files.frames import Column, folded
from permlab.data.files.numbers import mostly_numeric, to_numbers
from permlab.data.lines import ContentError

_DATE_ORDERS = {"day_first": r"\3-\2-\1", "month_first": r"\3-\1-\2", "year_first": r"\1-\2-\3"}
_ISO = r"\d{4}-\d\d-\d\d(?:[ T][\d:.+Z-]+)?"
_MONTH = "(?:JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC)[A-Z]*"
_MM, _DD, _YYYY = "(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])", r"(?:19|20)\d\d"
_YEAR_LAST = rf"^(\d\d?)[ ./-] ?(\d\d?|{_MONTH})\.?[ ./-] ?(\d{{4}}|\d\d)\.?"
_PLAIN_YEAR = rf"^\d{{4}}[ ./-]|^\d{{8}}[ T]|{_MONTH}.*\b{_YYYY}\b"
_DIGITS_YEAR_LAST = rf"([0-3]?\d)([0-3]\d)({_YYYY})((?:[0-2]\d[0-5]\d(?:[0-5]\d)?)?)"
_DIGITS_YEAR_FIRST = rf"{_YYYY}\.?{_MM}(?:{_DD}(?:[0-2]\d(?:[0-5]\d){{0,2}})?)?"
_DIGITS_OF_A_WEEK = rf"{_YYYY}(?:0[1-9]|[1-4]\d|5[0-3])"
_YEAR_AND_WEEK = "year_and_week"  # as an order; the first twelve weeks alone would pass for months
# Numbers that would not sort as the dates that they may stand for, as 260523, 1.2023 and 2023.10.
_MAY_BE_DATES = (
    rf"0?(?:[1-9]|{_DD}){_MM}\d\d",
    rf"0?(?:[1-9]|{_MM}){_DD}\d\d",
    rf"\d\d{_MM}{_DD}",
    rf"(?:[1-9]|{_MM})\.?{_YYYY}",
)
_PERIOD = r"^(\d{4})[ /:-]?([QMW])(\d\d?)(?:-([1-7]))?$"
_CLOCK_SPAN = r"-?\d+ DAYS?,? \+?[\d:.]+|\d+:\d\d(?::\d\d(?:\.\d+)?)?"
_SPAN_WITH_UNIT = r"(?:-?[\d.]+ ?(?:[NUM]?S|SEC(?:OND)?S?|MIN(?:UTE)?S?|H|HR|HOURS?|D|DAYS?) ?)+|P[\d.DTHMS]+[DHMS]"
_OFFSET = r"(?::\d\d(?:[.,]\d+)?|[AP]M) ?(?:Z$|UTC|GMT|[-+]\d\d)"
_ZONE_NAME = r"(:[\d.,]+(?: ?[AP]M)?(?: ?[-+][\d:]+)?) (\([A-Z ]+\)|[A-Z]{2,4}T|UTC)$"
_DATE_FORMS = (
    r"\d{4}[./年-] ?\d\d?[./月-] ?\d\d?[.日]?(/[\d-]{10})?",
    _YEAR_LAST,
    rf"([A-Z]+,? )?(\d\d?[ ./-]*)?{_MONTH}[ ./'-]*(\d\d?,? )?(\d\d){{1,2}}",
    rf"{_YYYY}[ 年-]({_MONTH}|{_MM}|\d\d?月)|(\d\d?/|Q\d[ /-]){_YYYY}|{_PERIOD}",
)
_DATE = re.compile(rf"({'|'.join(_DATE_FORMS)})(,?[ T]+\d\d?:\d\d.{{0,30}})?")
_RESPELLINGS = (
    (r"^(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? +", ""),
    (r"/\d{4}-\d\d-\d\d$", ""),  # pandas writes a week with its first and its last day
    (r"(?:UTC|GMT)([-+]\d)", r"\1"),  # pandas would turn the sign round
    (r"^(\d{4})年 ?(\d\d?)月$", r"\1-\2"),
    (r"^(\d{4})年 ?(\d\d?)月 ?(\d\d?)日?", r"\1-\2-\3 "),
    (rf"^(\d\d?)[ /-]?({_MONTH})[ /-]?(\d{{4}})(?::|\b)", r"\3-\2-\1 "),  # as SAS and Apache have it
    (f"^{_DIGITS_YEAR_LAST}$", r"\1-\2-\3 \4"),
    (r"^(\d\d?|[QW]\d\d?)[ ./-](\d{4})$", r"\2-\1"),
    (r"^(\d\d?(?::[\d:]+)? ?[AP]M)$", r"2000-1-1 \1"),
)
# The last reads anything, but is a hundred times slower than the others.
_DATE_FORMATS = ("ISO8601", "%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d %I:%M %p", "mixed")
# Columns that form a date, each with the sign that joins it to the one before.
_CALENDARS = (
    {"year": "", "month": "-", "day": "-"},
    {"year": "", "month": "-"},
    {"year": "", "week": "W"},
    {"year": "", "quarter": "Q"},
)
_CLOCK_UNITS = ("hour", "minute", "second")
_WITH_POINTS = partial(to_numbers, decimal="point", delimiter=None)
_YEARS_AHEAD = 10  # a year of two digits is the latest that lies no further in the future
_LONGEST_SPAN = 80  # in years; over more, two digits cannot tell the centuries apart


def is_date(text: str) -> bool:
    """Whether text looks like a date or a period. A list of three numbers, as in 12 3 45, does not."""
    return bool(_DATE.fullmatch(text.upper())) and not re.match(r"\d\d? \d", text)


def calendar_columns(columns: list[Column]) -> list[Column]:
    """Those whose names say that they form a date, such as Year and Month, and then any hour, minute and second."""
    by_name = {folded(column): column for column in columns}
    for calendar in _CALENDARS:
        if calendar.keys() <= by_name.keys():
            return [by_name[name] for name in (*calendar, *_CLOCK_UNITS) if name in by_name]
    return []


def lacks_time(cells: pd.DataFrame) -> np.ndarray:
    """For each line, whether one of these columns has a gap."""
    return np.any([_stamps(column).str.lower().isin(GAPS) for _, column in cells.items()], axis=0)


def as_numbers(times: pd.Series) -> np.ndarray:
    """Dates as seconds since 1970, durations as seconds, and numbers as they are."""
    if times.dtype.kind == "M":
        times = times - pd.Timestamp(0, unit="s", tz=times.dt.tz)
    return np.asarray(times / pd.Timedelta(1, "s") if times.dtype.kind == "m" else times)


@dataclass
class TimeReader:
    """Reads the times of one file."""

    pattern: str | None = None  # task.time_format
    given_order: str = "auto"  # task.dates
    order: str = "auto"  # of day, month and year: the training file's, which settles doubt, and then this file's
    are_numbers: bool = False  # whether digits are known to be numbers, and no dates
    to_numbers: Callable[[pd.Series], np.ndarray] = _WITH_POINTS

    def read(self, cells: pd.DataFrame) -> pd.Series:
        """The time of each line: a date, which is in UTC if the file gives offsets, a duration or a number.

        Several columns give a date where they can. Otherwise they give a rank, with the first column counting most.
        """
        parts = dict(cells.items())
        calendar = calendar_columns(list(parts))
        if self.pattern:  # it is for all the columns, with spaces between them
            first, *rest = map(_stamps, parts.values())
            return self._column(first.str.cat(rest, " ") if rest else first)
        if calendar:
            signs = next(each for each in _CALENDARS if list(each) == list(map(folded, calendar))[: len(each)])
            pieces = [
                sign + _stamps(parts.pop(name)).str.lstrip(sign)
                for name, sign in zip(calendar, signs.values(), strict=False)
            ]
            parts = {calendar[0]: sum(pieces[1:], pieces[0]).rename(calendar[0])} | parts
        times, *others = map(self._column, parts.values())
        for other in others:
            is_number = other.dtype.kind in "if"
            if is_number and other.between(1900, 2100).all():
                raise ContentError(f"column {other.name!r} seems to hold years. Put it first in task.time.")
            if is_number and folded(other.name) in _CLOCK_UNITS and other.max() <= 60:  # 1430 is no count of hours
                other = pd.to_timedelta(other, folded(other.name))
            if times.dtype.kind == "M" and other.dtype.kind == "m":
                times = times + other
            else:
                times = times.groupby([times, other]).ngroup()
        return times

    def _column(self, column: pd.Series) -> pd.Series:
        if column.dtype.kind in "Mm":
            return column
        stamps = _stamps(column)
        problem = (
            "cannot be read as a time. Write numbers or dates such as 2024-03-31 14:05:00+01:00, or give their pattern "
            "in task.time_format."
        )
        if self.pattern:
            times = _by_pattern(stamps, self.pattern)
            problem = f"does not fit task.time_format={self.pattern}: mend it, or set that to null."
        elif not self.are_numbers and self._are_weeks(stamps):
            self.order = _YEAR_AND_WEEK
            times = _by_pattern(stamps, "%G%V")
            problem += f" If they are numbers, set task.numbers={column.name}."
        elif not self.are_numbers and _all_match(stamps, _DIGITS_YEAR_FIRST):
            digits = stamps.str.replace(".", "")
            times = _parsed(digits, "%Y%m%d%H%M%S"[: len(digits.iloc[0]) - 2])
        elif _are_numbers(stamps):
            return self._numbers(column, stamps)
        elif _all_match(stamps, _CLOCK_SPAN):
            colons = stamps.str.count(":")
            _check_alike(stamps, colons, "has other parts than the first, so minutes may be hours: write H:MM:SS.")
            times = pd.to_timedelta(stamps.str.lower() + ":00" * int(colons.iloc[0] == 1), errors="coerce")
        elif _all_match(stamps, _SPAN_WITH_UNIT):
            spans = stamps.where(stamps.str.startswith("P"), stamps.str.lower().str.replace(r"d\b", "D", regex=True))
            times = pd.to_timedelta(spans, errors="coerce")
        elif _all_match(stamps, rf"{_MONTH}[ '/-]\d\d"):
            times = _months_with_short_years(stamps)
        else:
            times = self._dates(stamps)
        refuse_cells(column, times.isna(), problem)
        return times

    def _are_weeks(self, stamps: pd.Series) -> bool:
        """202307 is a month, unless another line cannot be one or the training file had weeks."""
        if not _all_match(stamps, _DIGITS_OF_A_WEEK):
            return False
        return self.order == _YEAR_AND_WEEK or not _all_match(stamps, _DIGITS_YEAR_FIRST)

    def _numbers(self, column: pd.Series, stamps: pd.Series) -> pd.Series:
        has_late_months = stamps.str.contains(r"\.1[12]$").any() and _all_match(stamps, rf"{_YYYY}\.(?:\d|{_MM})")
        may_be_dates = has_late_months or any(_all_match(stamps, form) for form in _MAY_BE_DATES)
        if self.given_order in ("day_first", "month_first") or (may_be_dates and not self.are_numbers):
            refuse_cells(
                column,
                True,
                "may be a date, which would not sort as a number does. Set task.time_format to its pattern, such as "
                f"%d%m%y, and drop any task.dates. If it is a number, set task.numbers={column.name}.",
            )
        with suppress(ValueError, OverflowError):  # nanoseconds since 1970 would lose digits as floats
            return stamps.astype("int64[pyarrow]").astype(np.int64)
        return pd.Series(self.to_numbers(column), column.index, name=column.name)

    def _dates(self, written: pd.Series) -> pd.Series:
        zones = has_offset = written.str.contains(_OFFSET)
        stamps = written
        if not _all_match(stamps, _ISO):
            for old, new in _RESPELLINGS:
                stamps = stamps.str.replace(old, new, regex=True)
            stamps = stamps.str.strip()
            if _all_match(stamps, _PERIOD):
                return _periods(stamps)
            zones = stamps.str.replace(f"^.*?(?:{_ZONE_NAME})?$", r"\2", regex=True).mask(has_offset, "an offset")
            stamps = stamps.str.replace(_ZONE_NAME, r"\1", regex=True)
            if stamps.str.match(_YEAR_LAST).any():
                self.order = self.given_order if self.given_order != "auto" else self._order_of(stamps)
                stamps = _year_first(stamps, self.order)
            stamps = stamps.where(stamps.str.contains(_PLAIN_YEAR))
        times = _parsed(stamps, *_DATE_FORMATS)
        if times.notna().all():
            _check_alike(written, zones, "and the first differ in their time zones: give each an offset, as +01:00.")
        if written.str.match(r"\d\d?[ ./-]+\w+[ ./-]+\d\d\b").any():
            _check_centuries(written, times)
        return times.dt.tz_localize("UTC") if has_offset.any() else times

    def _order_of(self, stamps: pd.Series) -> str:
        """One order of day, month and year must fit all the dates, and no other may, unless training had it."""
        dates = stamps[stamps.str.match(_YEAR_LAST)].str.replace(f"({_YEAR_LAST}).*", r"\1", regex=True)
        dates = dates.drop_duplicates()
        unfit = {"month_first": _MONTH, "year_first": r"\d{4}", "day_first": "^$"}
        orders = [order for order in _DATE_ORDERS if not dates.str.contains(unfit[order]).any()]
        readings = pd.DataFrame({order: _parsed(_year_first(dates, order), "mixed") for order in orders})
        fitting = readings.dropna(axis=1)
        if self.order in fitting:
            return self.order
        options = " or ".join(f"task.dates={order}" for order in fitting)
        problem = f"can be read in several ways, as all the others can: set {options}."
        refuse_cells(dates, fitting.nunique(axis=1) > 1, problem)
        return readings.count().idxmax()


def _stamps(column: pd.Series) -> pd.Series:
    """A column as text in upper case."""
    if column.dtype.kind in "iuMm":
        return column.astype(str).fillna("")
    if column.dtype != "str":
        column = pd.Series(map_distinct(column, text_of), column.index, "str", column.name)
    stamps = column.fillna("")
    if not stamps.str.isascii().all():
        stamps = stamps.str.normalize("NFKC")
    return stamps.str.strip().str.upper()


def _all_match(stamps: pd.Series, pattern: str) -> bool:
    pattern = f"(?:{pattern})"
    return bool(re.fullmatch(pattern, stamps.iloc[0]) and stamps.str.fullmatch(pattern).all())


def _check_alike(stamps: pd.Series, kinds: pd.Series, problem: str) -> None:
    refuse_cells(stamps, kinds != kinds.iloc[0], problem)


def _are_numbers(stamps: pd.Series) -> bool:
    """31012024 and 01.2024 only look so."""
    are_dates = is_date(stamps.iloc[0]) or _all_match(stamps, rf"{_DIGITS_YEAR_LAST}|{_MM}\.{_YYYY}")
    return not are_dates and mostly_numeric(text.lstrip("0") or "0" for text in sample(stamps, 200))


def _parsed(stamps: pd.Series, pattern: str, *others: str) -> pd.Series:
    """Dates in UTC, by the first of these patterns that fits each."""
    times = pd.to_datetime(stamps, format=pattern, utc=True, errors="coerce").dt.tz_localize(None)
    if others and times.hasnans:
        # Nanoseconds would not reach the year 9999, which stands for "never" in some exports.
        return times.dt.as_unit("us").fillna(_parsed(stamps[times.isna()], *others).dt.as_unit("us"))
    return times


def _by_pattern(stamps: pd.Series, pattern: str) -> pd.Series:
    """Dates by the user's pattern. strptime would ignore a week that has no weekday, so it is given Monday."""
    if re.search("%[UVW]", pattern) and not re.search("%[aAuwd]", pattern):
        stamps, pattern = stamps + " 1", pattern + " %w"
    try:
        times = _parsed(stamps, pattern.replace("%Y", "%G") if "%V" in pattern else pattern)
    except (ValueError, re.error) as error:
        raise ContentError(f"task.time_format={pattern} is no pattern like %d.%m.%Y ({error}).") from error
    if "%y" in pattern:
        times = times.mask(times.dt.year > _latest_year(), times - pd.DateOffset(years=100))
        _check_centuries(stamps, times)
    return times


def _latest_year() -> int:
    return pd.Timestamp.now().year + _YEARS_AHEAD


def _year_first(stamps: pd.Series, order: str) -> pd.Series:
    """The dates with the year first, and in four digits."""
    stamps = stamps.str.replace(_YEAR_LAST, _DATE_ORDERS[order], regex=True)
    centuries = np.where(stamps.str[:2] > str(_latest_year())[2:], "19", "20")
    return stamps.mask(stamps.str.match(r"\d\d-"), centuries + stamps)


def _check_centuries(stamps: pd.Series, times: pd.Series) -> None:
    years = times.dt.year
    refuse_cells(stamps, years > years.min() + _LONGEST_SPAN, "leaves its century in doubt: write years in full.")


def _months_with_short_years(stamps: pd.Series) -> pd.Series:
    """Jan-10 may be a day. It is a month if the months of all the lines follow each other."""
    times = _by_pattern(stamps.str[:3] + stamps.str[-2:], "%b%y")
    steps = times.drop_duplicates().sort_values().diff().dt.days
    if steps.max() > 31:
        refuse_cells(stamps, True, "may be a month or a day: set task.time_format, as %b-%y for a month and its year.")
    return times


def _periods(stamps: pd.Series) -> pd.Series:
    """The first day of each quarter, month or ISO week."""
    year, unit, number, weekday = (part for _, part in stamps.str.extract(_PERIOD).items())
    if (unit == "W").all():
        times = _parsed(year + "-" + number + "-" + weekday.fillna("1"), "%G-%V-%u")
    else:
        months = (number.astype(int) - 1) * unit.map({"Q": 3, "M": 1}).fillna(99).astype(int) + 1
        times = _parsed(year + "-" + months.astype(str), "%Y-%m")
    return times.rename(stamps.name)
