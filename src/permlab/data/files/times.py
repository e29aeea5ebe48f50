"""Reading times: numbers, dates, periods and durations, in one column or several.

pandas parses the dates. Whatever it would have to guess is decided here first, or refused. All patterns in this module
match text in upper case.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from permlab.data.files.cells import (
    MISSING_MARKS,
    map_distinct,
    mostly_numeric,
    refuse_cells,
    sample,
    text_of,
    to_numbers,
)
from permlab.data.files.frames import Column, normalise_name
from permlab.data.lines import ContentError

_MONTH = "(?:JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC)[A-Z]*"
_MM = "(?:0[1-9]|1[0-2])"
_DD = r"(?:0[1-9]|[12]\d|3[01])"
_YYYY = r"(?:19|20)\d\d"
_ISO = r"\d{4}-\d\d-\d\d(?:[ T][\d:.+Z-]+)?"
_PERIOD = r"^(\d{4})[ /:-]?([QMW])(\d\d?)(?:-([1-7]))?$"  # 1961Q1, 2010M01, 2018-W01

# A date of three parts whose order is not plain, as in 01/02/24. Each order has a replacement that puts the year first.
_THREE_PARTS = rf"^(\d\d?)[ ./-] ?(\d\d?|{_MONTH})\.?[ ./-] ?(\d{{4}}|\d\d)\.?"
_DATE_ORDERS = {"day_first": r"\3-\2-\1", "month_first": r"\3-\1-\2", "year_first": r"\1-\2-\3"}
_HAS_FULL_YEAR = rf"^\d{{4}}[ ./-]|^\d{{8}}[ T]|{_MONTH}.*\b{_YYYY}\b"

# Dates that are written in digits alone.
_DIGITS_YEAR_LAST = rf"([0-3]?\d)([0-3]\d)({_YYYY})((?:[0-2]\d[0-5]\d(?:[0-5]\d)?)?)"  # 31032024
_DIGITS_YEAR_FIRST = rf"{_YYYY}\.?{_MM}(?:{_DD}(?:[0-2]\d(?:[0-5]\d){{0,2}})?)?"  # 20240331, 202403, 2024.03
_DIGITS_WEEK = rf"{_YYYY}(?:0[1-9]|[1-4]\d|5[0-3])"  # 202452
_YEAR_AND_WEEK = "year_and_week"  # stored as the date order, since the first twelve weeks alone would pass for months
# Numbers that may be dates, and would then sort wrongly: 260523, 052623, 230526 and 1.2023.
_MAY_BE_DATES = (
    rf"0?(?:[1-9]|{_DD}){_MM}\d\d",
    rf"0?(?:[1-9]|{_MM}){_DD}\d\d",
    rf"\d\d{_MM}{_DD}",
    rf"(?:[1-9]|{_MM})\.?{_YYYY}",
)

_CLOCK_DURATION = r"-?\d+ DAYS?,? \+?[\d:.]+|\d+:\d\d(?::\d\d(?:\.\d+)?)?"  # 14:05, 2 days 03:00:00
_UNIT_DURATION = r"(?:-?[\d.]+ ?(?:[NUM]?S|SEC(?:OND)?S?|MIN(?:UTE)?S?|H|HR|HOURS?|D|DAYS?) ?)+|P[\d.DTHMS]+[DHMS]"
_UTC_OFFSET = r"(?::\d\d(?:[.,]\d+)?|[AP]M) ?(?:Z$|UTC|GMT|[-+]\d\d)"
_ZONE_NAME = r"(:[\d.,]+(?: ?[AP]M)?(?: ?[-+][\d:]+)?) (\([A-Z ]+\)|[A-Z]{2,4}T|UTC)$"  # the second group is the name

_DATE_FORMS = (
    r"\d{4}[./年-] ?\d\d?[./月-] ?\d\d?[.日]?(/[\d-]{10})?",
    _THREE_PARTS,
    rf"([A-Z]+,? )?(\d\d?[ ./-]*)?{_MONTH}[ ./'-]*(\d\d?,? )?(\d\d){{1,2}}",
    rf"{_YYYY}[ 年-]({_MONTH}|{_MM}|\d\d?月)|(\d\d?/|Q\d[ /-]){_YYYY}|{_PERIOD}",
)
_DATE = re.compile(rf"({'|'.join(_DATE_FORMS)})(,?[ T]+\d\d?:\d\d.{{0,30}})?")

# Replacements, applied in this order, that turn other spellings into ones which pandas reads without guessing.
_RESPELLINGS = {
    r"^(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? +": "",
    r"/\d{4}-\d\d-\d\d$": "",  # pandas writes a week as its first and its last day
    r"(?:UTC|GMT)([-+]\d)": r"\1",  # pandas would flip the sign
    r"^(\d{4})年 ?(\d\d?)月$": r"\1-\2",
    r"^(\d{4})年 ?(\d\d?)月 ?(\d\d?)日?": r"\1-\2-\3 ",
    rf"^(\d\d?)[ /-]?({_MONTH})[ /-]?(\d{{4}})(?::|\b)": r"\3-\2-\1 ",  # as SAS and Apache write dates
    f"^{_DIGITS_YEAR_LAST}$": r"\1-\2-\3 \4",
    r"^(\d\d?|[QW]\d\d?)[ ./-](\d{4})$": r"\2-\1",
    r"^(\d\d?(?::[\d:]+)? ?[AP]M)$": r"2000-1-1 \1",  # a time of day gets an arbitrary date
}
# "mixed" reads anything, but is a hundred times slower than the others.
_DATE_FORMATS = ("ISO8601", "%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d %I:%M %p", "mixed")

# The sets of columns that form a date, and the separator that comes before each part of such a date.
_CALENDARS = (("year", "month", "day"), ("year", "month"), ("year", "week"), ("year", "quarter"))
_SEPARATORS = {"month": "-", "day": "-", "week": "W", "quarter": "Q"}
_CLOCK_UNITS = ("hour", "minute", "second")

_MAX_YEARS_AHEAD = 10  # a two-digit year is the latest such year that is at most this far in the future
_MAX_SHORT_YEAR_SPAN = 80  # over more years than this, two digits cannot tell the centuries apart


def is_date(text: str) -> bool:
    """Return True if text looks like a date or a period. A list of three numbers, as in 12 3 45, does not."""
    return bool(_DATE.fullmatch(text.upper())) and not re.match(r"\d\d? \d", text)


def calendar_columns(columns: list[Column]) -> list[Column]:
    """Return the columns whose names say that they form a date, such as Year and Month, and then any clock columns."""
    by_name = {normalise_name(column): column for column in columns}
    for calendar in _CALENDARS:
        if by_name.keys() >= set(calendar):
            return [by_name[name] for name in calendar + _CLOCK_UNITS if name in by_name]
    return []


def lacks_time(cells: pd.DataFrame) -> np.ndarray:
    """Return, for each line, whether any of these columns has a missing value."""
    return np.any([_upper_texts(column).str.lower().isin(MISSING_MARKS) for _, column in cells.items()], axis=0)


def times_as_numbers(times: pd.Series) -> np.ndarray:
    """Return dates as seconds since 1970, durations as seconds, and numbers as they are."""
    if times.dtype.kind == "M":
        times = times - pd.Timestamp(0, unit="s", tz=times.dt.tz)
    return np.asarray(times / pd.Timedelta(1, "s") if times.dtype.kind == "m" else times)


@dataclass
class TimeReader:
    """Reads the times of one file.

    Attributes:
        pattern: The strptime pattern of task.time_format.
        given_order: The order of day, month and year that task.dates gives.
        order: The training file's order, which is used if it fits. After `read`, it is this file's order.
        digits_are_numbers: Whether digits such as 20240331 are known to be numbers and not dates.
        to_numbers: Parses a column of numbers, with the file's decimal mark.
    """

    pattern: str | None = None
    given_order: str = "auto"
    order: str = "auto"
    digits_are_numbers: bool = False
    to_numbers: Callable[[pd.Series], np.ndarray] = to_numbers

    def read(self, cells: pd.DataFrame) -> pd.Series:
        """Return each line's time: a date (in UTC if the file gives offsets), a duration or a number.

        Several columns give a date where they can. Otherwise they give a rank, in which the first column counts most.
        """
        columns = dict(cells.items())
        if self.pattern:
            first, *rest = map(_upper_texts, columns.values())
            return self._read_column(first.str.cat(rest, " ") if rest else first)

        calendar = calendar_columns(list(columns))
        if calendar:
            year = calendar[0]
            date = _upper_texts(columns.pop(year))
            for name in calendar:
                separator = _SEPARATORS.get(normalise_name(name))
                if separator:
                    date = date + separator + _upper_texts(columns.pop(name)).str.lstrip(separator)
            columns = {year: date.rename(year)} | columns

        times, *others = map(self._read_column, columns.values())
        for other in others:
            if other.dtype.kind in "if":
                if other.between(1900, 2100).all():
                    raise ContentError(f"column {other.name!r} seems to hold years. Put it first in task.time.")
                unit = normalise_name(other.name)
                if unit in _CLOCK_UNITS and other.max() <= 60:  # 1430 is not a number of hours
                    other = pd.to_timedelta(other, unit)
            if times.dtype.kind == "M" and other.dtype.kind == "m":
                times = times + other
            else:
                times = times.groupby([times, other]).ngroup()
        return times

    def _read_column(self, column: pd.Series) -> pd.Series:
        if column.dtype.kind in "Mm":
            return column
        texts = _upper_texts(column)
        problem = (
            "cannot be read as a time. Write numbers, or dates such as 2024-03-31 14:05:00+01:00, or give the pattern "
            "in task.time_format."
        )
        if self.pattern:
            times = _parse_with_pattern(texts, self.pattern)
            problem = f"does not fit task.time_format={self.pattern}. Fix it, or set task.time_format=null."
        elif not self.digits_are_numbers and self._are_weeks(texts):
            self.order = _YEAR_AND_WEEK
            times = _parse_with_pattern(texts, "%G%V")
            problem += f" If these are plain numbers, set task.numbers={column.name}."
        elif not self.digits_are_numbers and _all_match(texts, _DIGITS_YEAR_FIRST):
            digits = texts.str.replace(".", "")
            times = _parse_dates(digits, "%Y%m%d%H%M%S"[: len(digits.iloc[0]) - 2])
        elif _are_numbers(texts):
            return self._read_numbers(column, texts)
        elif _all_match(texts, _CLOCK_DURATION):
            colons = texts.str.count(":")
            _refuse_unlike_first(texts, colons, "has more or fewer parts than the first time. Write all as H:MM:SS.")
            seconds = ":00" if colons.iloc[0] == 1 else ""
            times = pd.to_timedelta(texts.str.lower() + seconds, errors="coerce")
        elif _all_match(texts, _UNIT_DURATION):
            # pandas wants ISO durations and the unit D in upper case, and other units in lower case.
            durations = texts.where(texts.str.startswith("P"), texts.str.lower().str.replace(r"d\b", "D", regex=True))
            times = pd.to_timedelta(durations, errors="coerce")
        elif _all_match(texts, rf"{_MONTH}[ '/-]\d\d"):
            times = _parse_months_with_short_years(texts)
        else:
            times = self._read_dates(texts)
        refuse_cells(column, times.isna(), problem)
        return times

    def _are_weeks(self, texts: pd.Series) -> bool:
        """202307 is a month, unless another line cannot be one or the training file had weeks."""
        may_be_weeks = _all_match(texts, _DIGITS_WEEK)
        return may_be_weeks and (self.order == _YEAR_AND_WEEK or not _all_match(texts, _DIGITS_YEAR_FIRST))

    def _read_numbers(self, column: pd.Series, texts: pd.Series) -> pd.Series:
        # As numbers, the months 2023.11 and 2023.9 would sort wrongly.
        may_be_months = texts.str.contains(r"\.1[12]$").any() and _all_match(texts, rf"{_YYYY}\.(?:\d|{_MM})")
        may_be_dates = may_be_months or any(_all_match(texts, pattern) for pattern in _MAY_BE_DATES)
        refuse_cells(
            column,
            self.given_order in ("day_first", "month_first") or (may_be_dates and not self.digits_are_numbers),
            "may be a date, and would then be sorted wrongly. If it is, set task.time_format to its pattern, such as "
            f"%d%m%y, and drop any task.dates. If it is a number, set task.numbers={column.name}.",
        )
        with suppress(ValueError, OverflowError):  # nanoseconds since 1970 would lose digits as floats
            return texts.astype("int64[pyarrow]").astype(np.int64)
        return pd.Series(self.to_numbers(column), column.index, name=column.name)

    def _read_dates(self, original: pd.Series) -> pd.Series:
        has_offset = original.str.contains(_UTC_OFFSET)
        zones = has_offset
        texts = original
        if not _all_match(texts, _ISO):
            for pattern, replacement in _RESPELLINGS.items():
                texts = texts.str.replace(pattern, replacement, regex=True)
            texts = texts.str.strip()
            if _all_match(texts, _PERIOD):
                return _parse_periods(texts)
            zones = texts.str.replace(f"^.*?(?:{_ZONE_NAME})?$", r"\2", regex=True).mask(has_offset, "an offset")
            texts = texts.str.replace(_ZONE_NAME, r"\1", regex=True)
            if texts.str.match(_THREE_PARTS).any():
                self.order = self._infer_order(texts) if self.given_order == "auto" else self.given_order
                texts = _put_year_first(texts, self.order)
            texts = texts.where(texts.str.contains(_HAS_FULL_YEAR))  # pandas would make up a missing year

        times = _parse_dates(texts, *_DATE_FORMATS)
        if times.notna().all():
            problem = "and the first time differ in their time zones: give each an offset, such as +01:00."
            _refuse_unlike_first(original, zones, problem)
        has_short_years = original.str.match(r"\d\d?[ ./-]+\w+[ ./-]+\d\d\b").any()
        if has_short_years:
            _check_century(original, times)
        return times.dt.tz_localize("UTC") if has_offset.any() else times

    def _infer_order(self, texts: pd.Series) -> str:
        """Return the one order of day, month and year that fits all the dates. If several fit, training's wins."""
        dates = texts[texts.str.match(_THREE_PARTS)].str.replace(f"({_THREE_PARTS}).*", r"\1", regex=True)
        dates = dates.drop_duplicates()
        orders = ["day_first"]
        if not dates.str.contains(_MONTH).any():
            orders.append("month_first")
        if not dates.str.contains(r"\d{4}").any():
            orders.append("year_first")
        readings = pd.DataFrame({order: _parse_dates(_put_year_first(dates, order), "mixed") for order in orders})
        fitting = readings.dropna(axis=1)
        if self.order in fitting:
            return self.order
        choices = " or ".join(f"task.dates={order}" for order in fitting)
        problem = f"can be read in several ways, and no other date settles which. Set {choices}."
        refuse_cells(dates, fitting.nunique(axis=1) > 1, problem)
        return readings.count().idxmax()  # if no order fits all, the best one's failures are reported later


def _upper_texts(column: pd.Series) -> pd.Series:
    if column.dtype.kind in "iuMm":
        return column.astype(str).fillna("")
    if column.dtype != "str":
        column = pd.Series(map_distinct(column, text_of), column.index, "str", column.name)
    texts = column.fillna("")
    if not texts.str.isascii().all():
        texts = texts.str.normalize("NFKC")
    return texts.str.strip().str.upper()


def _all_match(texts: pd.Series, pattern: str) -> bool:
    pattern = f"(?:{pattern})"
    return bool(re.fullmatch(pattern, texts.iloc[0]) and texts.str.fullmatch(pattern).all())  # the first test is quick


def _refuse_unlike_first(texts: pd.Series, kinds: pd.Series, problem: str) -> None:
    refuse_cells(texts, kinds != kinds.iloc[0], problem)


def _are_numbers(texts: pd.Series) -> bool:
    """Return True for numbers, unless they are dates such as 31012024 or 01.2024."""
    are_dates = is_date(texts.iloc[0]) or _all_match(texts, rf"{_DIGITS_YEAR_LAST}|{_MM}\.{_YYYY}")
    return not are_dates and mostly_numeric(text.lstrip("0") or "0" for text in sample(texts, 200))


def _parse_dates(texts: pd.Series, pattern: str, *fallbacks: str) -> pd.Series:
    """Parse each date with the first pattern that fits it, into UTC without a zone. A date that fits none is NaT."""
    times = pd.to_datetime(texts, format=pattern, utc=True, errors="coerce").dt.tz_localize(None)
    if fallbacks and times.hasnans:
        # Nanoseconds would not reach the year 9999, which stands for "never" in some exports.
        return times.dt.as_unit("us").fillna(_parse_dates(texts[times.isna()], *fallbacks).dt.as_unit("us"))
    return times


def _parse_with_pattern(texts: pd.Series, pattern: str) -> pd.Series:
    if re.search("%[UVW]", pattern) and not re.search("%[aAuwd]", pattern):
        # strptime ignores a week that has no weekday, so Monday is added.
        texts = texts + " 1"
        pattern += " %w"
    try:
        times = _parse_dates(texts, pattern.replace("%Y", "%G") if "%V" in pattern else pattern)
    except (ValueError, re.error) as error:
        raise ContentError(f"task.time_format={pattern} is not a valid pattern such as %d.%m.%Y ({error}).") from error
    if "%y" in pattern:
        times = times.mask(times.dt.year > _latest_year(), times - pd.DateOffset(years=100))
        _check_century(texts, times)
    return times


def _latest_year() -> int:
    return pd.Timestamp.now().year + _MAX_YEARS_AHEAD


def _put_year_first(texts: pd.Series, order: str) -> pd.Series:
    """Rewrite dates of three parts as year-month-day, with a year of four digits."""
    texts = texts.str.replace(_THREE_PARTS, _DATE_ORDERS[order], regex=True)
    centuries = np.where(texts.str[:2] > str(_latest_year())[2:], "19", "20")
    return texts.mask(texts.str.match(r"\d\d-"), centuries + texts)


def _check_century(texts: pd.Series, times: pd.Series) -> None:
    years = times.dt.year
    problem = "leaves its century in doubt. Write the years with four digits."
    refuse_cells(texts, years > years.min() + _MAX_SHORT_YEAR_SPAN, problem)


def _parse_months_with_short_years(texts: pd.Series) -> pd.Series:
    """Read Jan-10 as January 2010 if no month is skipped. Otherwise it may be 10 January, and is refused."""
    times = _parse_with_pattern(texts.str[:3] + texts.str[-2:], "%b%y")
    skips_months = times.sort_values().diff().dt.days.max() > 31
    refuse_cells(texts, skips_months, "may be a month or a day: set task.time_format, such as %b-%y for a month.")
    return times


def _parse_periods(texts: pd.Series) -> pd.Series:
    """Return the first day of each quarter, month or ISO week."""
    year, unit, number, weekday = (part for _, part in texts.str.extract(_PERIOD).items())
    if (unit == "W").all():
        times = _parse_dates(year + "-" + number + "-" + weekday.fillna("1"), "%G-%V-%u")
    else:
        months_per_unit = unit.map({"Q": 3, "M": 1}).fillna(99).astype(int)  # a week among them gives no valid month
        month = (number.astype(int) - 1) * months_per_unit + 1
        times = _parse_dates(year + "-" + month.astype(str), "%Y-%m")
    return times.rename(texts.name)
