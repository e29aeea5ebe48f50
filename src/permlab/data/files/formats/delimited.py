"""CSV, TSV and their kin. The delimiter and the quoting are found here, and Arrow reads the fields."""

import csv
import io
import itertools
import re
from collections import Counter
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from permlab.data.files.cells import sample
from permlab.data.files.formats.header import HEAD_ROWS, Row, grid_of, header_by_names, with_header
from permlab.data.files.formats.hints import Hints
from permlab.data.files.frames import LABEL_NAMES, Source
from permlab.data.files.numbers import looks_numeric
from permlab.data.lines import MAX_FILE_BYTES, ContentError, check_size

# In order of preference: a comma or a space is the likeliest to be just part of a field.
_DELIMITERS = {"tab": "\t", "semicolon": ";", "comma": ",", "pipe": "|", "space": " ", "none": "\0"}
_SAMPLE = 2**21
_ONE_COLUMN, _SPACES = 0.3, 0.44  # how even such rows count as at best
_UNIT_SEPARATOR = "\x1f"  # stands in for a delimiter that is not one byte
_QUOTED = r'"(?:[^"]++|"")*+"'
_MEND_QUOTES = 'Put the field in quotes and write each " inside it as "", or save the file as JSON Lines.'


def read_delimited(text: str, hints: Hints) -> pd.DataFrame:
    delimiter = _DELIMITERS.get(hints.delimiter, hints.delimiter.replace("\\t", "\t"))
    if excels_hint := re.match(r'"?sep=(.)"?(?=\n)', text):
        text = text[excels_hint.end() :]
        delimiter = excels_hint[1] if delimiter == "auto" else delimiter
    start = text if len(text) < _SAMPLE else text[: text.rfind("\n", 0, _SAMPLE)]
    if delimiter == "auto":
        delimiter = "::" if _has_double_colons(start) else _detect(start, hints)
    if not re.fullmatch(r'[^"\n\r]|::', delimiter):
        raise ContentError(
            f"task.delimiter={delimiter} is not allowed: give one character, ::, or one of {', '.join(_DELIMITERS)}."
        )
    name = next((name for name, each in _DELIMITERS.items() if each == delimiter), delimiter)
    source = Source(None, f"delimiter {name}", delimiter=delimiter)
    if delimiter in ("::", "\0") or not delimiter.isascii():
        text = text.replace(delimiter, _UNIT_SEPARATOR)
        start = start.replace(delimiter, _UNIT_SEPARATOR)
        delimiter = _UNIT_SEPARATOR
    width = Counter([*map(len, _head(start, delimiter)), 1]).most_common(1)[0][0]
    return with_header(_fields(text, delimiter, width), source, hints)


def _has_double_colons(text: str) -> bool:
    """As MovieLens has: as many on each line, the first after an id."""
    lines = list(filter(str.strip, text.split("\n", 200)[:200]))
    counts = {line.count("::") for line in lines}
    return len(counts) == 1 and min(counts) > 1 and all(re.match(r"\s*\d+\s*::", line) for line in lines[1:])


class _Fit(NamedTuple):
    """How well a delimiter suits a file. They are compared field by field."""

    finds_names: bool
    evenness: float
    suits_first_row: bool


def _detect(start: str, hints: Hints) -> str:
    heads = {each: _head(start, each) for each in _DELIMITERS.values()}
    fits = {each: _fit(head, each, [*hints.names, *hints.earlier_names]) for each, head in heads.items()}
    best = max(fits, key=fits.__getitem__)
    like = hints.like
    if like and not fits[best].finds_names:
        if set(map(len, heads.get(str(like.delimiter), []))) in ({like.width}, {like.width - 1}):
            return str(like.delimiter)
        if hints.one_column:  # its commas and spaces are part of the text
            return "\0"
    if hints.may_be_bare and not fits[best].finds_names and fits[best].evenness < 0.9:
        return " " if header_by_names(heads[" "], LABEL_NAMES) == 0 and fits[" "].evenness >= _SPACES else "\0"
    # 1;2;3,4 may be three numbers, or a list and its label.
    if best == ";" and fits[best] == fits[","] and set(map(len, heads[","])) == {2}:
        raise ContentError("semicolons and commas fit it equally well. Set task.delimiter=semicolon or comma.")
    return best


def _fit(head: list[Row], delimiter: str, names: list[str]) -> _Fit:
    if not head:
        return _Fit(False, 0.0, False)
    start = header_by_names(head, names)
    rows = head[start:]
    widths = Counter(map(len, rows))
    width = widths.most_common(1)[0][0] if start is None else len(rows[0])
    share = widths[width] / len(rows)
    # One column fits any file, and spaces fit many, so they count only where nothing else does.
    evenness = _ONE_COLUMN * share if width == 1 else _SPACES * share if delimiter == " " else round(share, 1)
    return _Fit(start is not None, evenness, len(rows[0]) == width)


def _head(start: str, delimiter: str) -> list[Row]:
    """The first rows that are not empty, as far as this delimiter can read them."""
    head: list[Row] = []
    with suppress(csv.Error):
        text, is_quoted = _regular(start, delimiter)
        head.extend(itertools.islice(filter(any, _split(text, delimiter, is_quoted)), HEAD_ROWS))
    return head


def _split(text: str, delimiter: str, is_quoted: bool) -> Any:
    """Rows of any widths, which Arrow cannot read."""
    csv.field_size_limit(MAX_FILE_BYTES)
    quoting: Any = csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE
    rows = csv.reader(io.StringIO(text), delimiter=delimiter, quoting=quoting, strict=True)
    return (list(map(str.strip, cells)) for cells in rows)


def _regular(text: str, delimiter: str) -> tuple[str, bool]:
    """The text without the padding that no CSV reader allows, and whether its quotes enclose fields."""
    if delimiter == " ":
        text = re.sub(r"(?m)^[ \t]+|[ \t]+$| (?= )", "", text)
    if '"' not in text:
        return text, False
    inside = rf"[^{re.escape(delimiter)}\n]"
    padding = "" if delimiter == " " else " *+"
    quoted_field = re.compile(rf"(?<!{inside}){padding}({_QUOTED}){padding}(?!{inside})")
    if delimiter in f"\t|\0{_UNIT_SEPARATOR}" and _quotes_are_literal(text, delimiter, quoted_field.findall(text)):
        return text, False
    return quoted_field.sub(r"\1", text) if '" ' in text or ' "' in text else text, True


def _quotes_are_literal(text: str, delimiter: str, quoted: list[str]) -> bool:
    """Many TSV files do not quote at all, and a CSV reader would merge their rows at a leading quote.

    Quotes are taken for quoting only if a program could have put all of them there for a reason.
    """
    has_stray_quotes = "".join(quoted).count('"') < text.count('"')
    if has_stray_quotes or any("\n" in field and delimiter in field for field in quoted):
        return True
    needed = any(re.search(rf'[",\n{re.escape(delimiter)}]', field[1:-1]) for field in quoted)
    return not needed and len(quoted) < 0.9 * len(re.findall(r"(?m)^.*\w", text))


def _fields(text: str, delimiter: str, width: int) -> pd.DataFrame:
    """Every row's fields as text, and NaN for those that it lacks. Most rows have `width`."""
    lines = text.count("\n")
    fewest_rows = 0 if '"' in text else lines - 2 * text.count("\n\n") - HEAD_ROWS
    check_size(fewest_rows, max(text.count(delimiter), lines * width // 2))  # before the fields take any memory
    text, is_quoted = _regular(text, delimiter)
    if is_quoted:
        _check_closing_quotes(text, delimiter)
    irregular: dict[int, Row] = {}

    def set_aside(row: Any) -> str:
        irregular[row.number] = next(_split(row.text, delimiter, is_quoted))
        return "skip"

    names = list(map(str, range(width)))
    whole_file = min(4 * len(text) + 1, 2**31 - 1)  # one block, since no row may be longer than that
    table = arrow_csv.read_csv(
        pa.py_buffer(text.encode(errors="replace") or b"\n"),
        arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=whole_file),
        arrow_csv.ParseOptions(
            delimiter=delimiter,
            quote_char=is_quoted and '"',
            newlines_in_values=is_quoted,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    numbers = pd.RangeIndex(1, 1 + len(table) + len(irregular))
    grid = pa.table(list(map(pc.utf8_trim_whitespace, table.columns)), names).to_pandas()
    grid = grid.set_axis(numbers.drop(list(irregular))).set_axis(range(width), axis=1)
    if irregular:
        check_size(cells=len(numbers) * max(map(len, irregular.values())) // 2)
        grid = pd.concat([grid, grid_of(irregular).astype("str")]).sort_index()
    if len(grid) <= lines - text.endswith("\n"):  # some fields hold line breaks
        breaks = np.nansum([column.str.count("\n") for _, column in grid.items()], axis=0).astype(int)
        grid = grid.set_axis(grid.index + breaks.cumsum() - breaks)
        _check_joined_rows(grid, breaks > 0, delimiter)
    return grid


def _check_closing_quotes(text: str, delimiter: str) -> None:
    """Arrow would let a quote that is never closed swallow the rest of the file."""
    edge = re.escape(delimiter) + r"\n"
    valid: Any = re.match(rf'(?:(?:{_QUOTED}|(?!")[^{edge}]*+)(?:[{edge}]|\Z))*+', text)
    if valid.end() < len(text):
        line = text.count("\n", 0, valid.end()) + 1
        raise ContentError(f"a quote is not closed where its field ends. {_MEND_QUOTES}", line)


def _check_joined_rows(grid: pd.DataFrame, spans_lines: np.ndarray, delimiter: str) -> None:
    """Refuse a field over several lines if each of them would be an ordinary row, as when two stray quotes meet."""
    usual = [set(sample(column)) - {""} for _, column in grid[~spans_lines].items()]
    for line, *cells in grid[spans_lines].fillna("").itertuples():
        rows = [text.split(delimiter) for text in delimiter.join(cells).split("\n") if text.strip()]
        if set(map(len, rows)) != {len(cells)}:
            continue
        for cell, values, known in zip(cells, zip(*rows, strict=True), usual, strict=True):
            if cell and "\n" not in cell and all(each.strip() in known or looks_numeric(each) for each in values):
                raise ContentError(f"a quote here joins {len(rows):,} lines that look like rows. {_MEND_QUOTES}", line)
