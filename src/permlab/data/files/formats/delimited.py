"""CSV, TSV and similar formats. This module finds the delimiter and the quoting, and Arrow parses the fields."""

import csv
import io
import itertools
import re
import statistics
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from permlab.data.files.cells import looks_numeric, sample
from permlab.data.files.formats.header import HEAD_ROWS, Row, apply_header, find_row_with_names, grid_from_rows
from permlab.data.files.frames import LABEL_NAMES, FileInfo
from permlab.data.files.read_options import ReadOptions
from permlab.data.lines import MAX_FILE_BYTES, ContentError, check_size

_NO_DELIMITER = "\0"  # no text file holds this, so each line is one field
# In order of preference: a comma or a space is the likeliest to be just part of a field.
_DELIMITERS = {"tab": "\t", "semicolon": ";", "comma": ",", "pipe": "|", "space": " ", "none": _NO_DELIMITER}
_SUBSTITUTE_DELIMITER = "\x1f"  # replaces a delimiter that Arrow cannot take, since it is not one ordinary byte
_SAMPLE_CHARACTERS = 2**21
# One column fits any file, and spaces fit many, so they get lower scores and win only where nothing else fits.
_ONE_COLUMN_SCORE = 0.3
_SPACE_SCORE = 0.44
_QUOTED_FIELD = r'"(?:[^"]++|"")*+"'
_QUOTE_ADVICE = 'Put the field in quotes and write each " inside it as "", or save the file as JSON Lines.'


def read_delimited(text: str, options: ReadOptions) -> pd.DataFrame:
    delimiter = _DELIMITERS.get(options.delimiter, options.delimiter.replace("\\t", "\t"))
    excel_hint = re.match(r'"?sep=(.)"?(?=\n)', text)
    if excel_hint:
        text = text[excel_hint.end() :]
        if delimiter == "auto":
            delimiter = excel_hint[1]
    if delimiter == "auto":
        delimiter = _detect_delimiter(text, options)
    if not re.fullmatch(r'[^"\n\r]|::', delimiter):
        raise ContentError(
            f"task.delimiter={delimiter} is not allowed: give one character, ::, or one of {', '.join(_DELIMITERS)}."
        )

    name = next((name for name, each in _DELIMITERS.items() if each == delimiter), delimiter)
    info = FileInfo(None, f"delimiter {name}", delimiter=delimiter)
    if delimiter in ("::", _NO_DELIMITER) or not delimiter.isascii():
        text = text.replace(delimiter, _SUBSTITUTE_DELIMITER)
        delimiter = _SUBSTITUTE_DELIMITER
    return apply_header(_parse_grid(text, delimiter), info, options)


class _DelimiterScore(NamedTuple):
    """How well a delimiter suits a file. Scores compare as tuples, so the first field counts most."""

    finds_names: bool
    evenness: float  # about the share of rows that have the usual number of fields
    fits_first_row: bool


def _detect_delimiter(text: str, options: ReadOptions) -> str:
    if _has_double_colons(_sample(text)):
        return "::"
    heads = {each: _first_rows(text, each) for each in _DELIMITERS.values()}
    scores = {each: _score(head, each, options.expected_names) for each, head in heads.items()}
    best = max(scores, key=scores.__getitem__)
    score = scores[best]

    if not score.finds_names:
        training = options.training
        if training:
            delimiter = str(training.delimiter)
            if set(map(len, heads.get(delimiter, []))) in ({training.width}, {training.width - 1}):
                return delimiter  # the training file's columns, with or without the label
            if options.may_be_input_only:  # its commas and spaces are part of the text
                return _NO_DELIMITER
        if options.may_be_unlabelled and score.evenness < 0.9:
            has_header = find_row_with_names(heads[" "], LABEL_NAMES) == 0
            return " " if has_header and scores[" "].evenness >= _SPACE_SCORE else _NO_DELIMITER
    # 1;2;3,4 may be three numbers, or a list and its label.
    if best == ";" and score == scores[","] and set(map(len, heads[","])) == {2}:
        raise ContentError("the delimiter may be a semicolon or a comma. Set task.delimiter=semicolon or comma.")
    return best


def _sample(text: str) -> str:
    """Return the start of a long text, up to the end of a line."""
    return text if len(text) < _SAMPLE_CHARACTERS else text[: text.rfind("\n", 0, _SAMPLE_CHARACTERS)]


def _has_double_colons(text: str) -> bool:
    """Return True for the layout of MovieLens: each line starts with an id, and has the same number of ::."""
    lines = list(filter(str.strip, text.split("\n", 200)[:200]))
    counts = {line.count("::") for line in lines}
    return len(counts) == 1 and min(counts) > 1 and all(re.match(r"\s*\d+\s*::", line) for line in lines[1:])


def _score(head: list[Row], delimiter: str, names: list[str]) -> _DelimiterScore:
    if not head:
        return _DelimiterScore(False, 0.0, False)
    header_index = find_row_with_names(head, names)
    finds_names = header_index is not None
    widths = list(map(len, head[header_index:]))
    width = widths[0] if finds_names else statistics.mode(widths)
    share = widths.count(width) / len(widths)
    if width == 1:
        evenness = _ONE_COLUMN_SCORE * share
    elif delimiter == " ":
        evenness = _SPACE_SCORE * share
    else:
        evenness = round(share, 1)
    return _DelimiterScore(finds_names, evenness, widths[0] == width)


def _first_rows(text: str, delimiter: str) -> list[Row]:
    """Return the first rows that are not empty, up to any row that this delimiter cannot parse."""
    text, is_quoted = _strip_padding(_sample(text), delimiter)
    head: list[Row] = []
    with suppress(csv.Error):
        head.extend(itertools.islice(filter(any, _parse_ragged(text, delimiter, is_quoted)), HEAD_ROWS))
    return head


def _parse_ragged(text: str, delimiter: str, is_quoted: bool) -> Iterator[Row]:
    """Parse rows with Python's reader, which unlike Arrow's takes rows of different widths."""
    csv.field_size_limit(MAX_FILE_BYTES)
    quoting: Any = csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE
    rows = csv.reader(io.StringIO(text), delimiter=delimiter, quoting=quoting, strict=True)
    return (list(map(str.strip, cells)) for cells in rows)


def _strip_padding(text: str, delimiter: str) -> tuple[str, bool]:
    """Remove the spaces that no CSV reader allows. Also return whether quotes enclose fields, or are plain text."""
    if delimiter == " ":
        text = re.sub(r"(?m)^[ \t]+|[ \t]+$| (?= )", "", text)
    if '"' not in text:
        return text, False
    in_field = rf"[^{re.escape(delimiter)}\n]"
    padding = "" if delimiter == " " else " *+"
    quoted_field = re.compile(rf"(?<!{in_field}){padding}({_QUOTED_FIELD}){padding}(?!{in_field})")
    may_be_unquoted = delimiter in ("\t", "|", _NO_DELIMITER, _SUBSTITUTE_DELIMITER)
    if may_be_unquoted and _quotes_are_literal(text, delimiter, quoted_field.findall(text)):
        return text, False
    if '" ' in text or ' "' in text:
        text = quoted_field.sub(r"\1", text)
    return text, True


def _quotes_are_literal(text: str, delimiter: str, quoted_fields: list[str]) -> bool:
    """Return True if the quotes are part of the text.

    Many TSV files do not quote at all, and a CSV reader would merge their rows at a leading quote. So quotes count as
    quoting only if a CSV writer could have written them all: where a field needs them, or on nearly every line.
    """
    has_stray_quotes = "".join(quoted_fields).count('"') < text.count('"')
    if has_stray_quotes or any("\n" in field and delimiter in field for field in quoted_fields):
        return True
    are_needed = any(re.search(rf'[",\n{re.escape(delimiter)}]', field[1:-1]) for field in quoted_fields)
    return not are_needed and len(quoted_fields) < 0.9 * len(re.findall(r"(?m)^.*\w", text))


def _parse_grid(text: str, delimiter: str) -> pd.DataFrame:
    """Return every row's fields as text, indexed by line number. A row that is shorter than others ends in NaN."""
    width = statistics.mode([*map(len, _first_rows(text, delimiter)), 1])
    line_count = text.count("\n")
    min_rows = 0 if '"' in text else line_count - 2 * text.count("\n\n") - HEAD_ROWS
    check_size(min_rows, max(text.count(delimiter), line_count * width // 2))  # before the fields take any memory
    text, is_quoted = _strip_padding(text, delimiter)
    if is_quoted:
        _check_quotes_are_closed(text, delimiter)

    other_widths: dict[int, Row] = {}

    def on_other_width(row: Any) -> str:
        other_widths[row.number] = next(_parse_ragged(row.text, delimiter, is_quoted))
        return "skip"

    names = list(map(str, range(width)))
    whole_file = min(4 * len(text) + 1, 2**31 - 1)  # Arrow refuses a row that is longer than a block
    table = arrow_csv.read_csv(
        pa.py_buffer(text.encode(errors="replace") or b"\n"),
        arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=whole_file),
        arrow_csv.ParseOptions(
            delimiter=delimiter,
            quote_char=is_quoted and '"',
            newlines_in_values=is_quoted,
            ignore_empty_lines=False,
            invalid_row_handler=on_other_width,
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    row_numbers = pd.RangeIndex(1, 1 + len(table) + len(other_widths))
    grid = pa.table(list(map(pc.utf8_trim_whitespace, table.columns)), names).to_pandas()
    grid.index = row_numbers.drop(list(other_widths))
    grid.columns = range(width)
    if other_widths:
        check_size(cells=len(row_numbers) * max(map(len, other_widths.values())) // 2)
        grid = pd.concat([grid, grid_from_rows(other_widths).astype("str")]).sort_index()

    fields_hold_line_breaks = len(grid) <= line_count - text.endswith("\n")
    if fields_hold_line_breaks:
        breaks = np.nansum([column.str.count("\n") for _, column in grid.items()], axis=0).astype(int)
        grid.index += breaks.cumsum() - breaks
        _check_no_rows_are_merged(grid, breaks > 0, delimiter)
    return grid


def _check_quotes_are_closed(text: str, delimiter: str) -> None:
    """Refuse a quote that is never closed, which Arrow would let swallow the rest of the file."""
    field_end = re.escape(delimiter) + r"\n"
    valid_part: Any = re.match(rf'(?:(?:{_QUOTED_FIELD}|(?!")[^{field_end}]*+)(?:[{field_end}]|\Z))*+', text)
    if valid_part.end() < len(text):
        line = text.count("\n", 0, valid_part.end()) + 1
        raise ContentError(f"a quote is not closed at the end of its field. {_QUOTE_ADVICE}", line)


def _check_no_rows_are_merged(grid: pd.DataFrame, spans_lines: np.ndarray, delimiter: str) -> None:
    """Refuse a field of several lines if each line would be an ordinary row, as when two stray quotes pair up."""
    usual_values = [set(sample(column)) - {""} for _, column in grid[~spans_lines].items()]
    for line, *cells in grid[spans_lines].fillna("").itertuples():
        rows = [text.split(delimiter) for text in delimiter.join(cells).split("\n") if text.strip()]
        if set(map(len, rows)) != {len(cells)}:
            continue
        for cell, values, usual in zip(cells, zip(*rows, strict=True), usual_values, strict=True):
            if cell and "\n" not in cell and all(each.strip() in usual or looks_numeric(each) for each in values):
                raise ContentError(f"a quote here joins {len(rows):,} lines that look like rows. {_QUOTE_ADVICE}", line)
