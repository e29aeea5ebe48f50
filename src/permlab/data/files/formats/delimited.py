"""CSV, TSV and their kin."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from permlab.data.files.formats.grid import HEAD_ROWS, Row, header_by_names, table_from_rows
from permlab.data.files.table import FileError, Reading, Table
from permlab.limits import MAX_FILE_BYTES

# In order of preference: a comma or a space is the likeliest to be just part of a field.
_DELIMITERS = {"tab": "\t", "semicolon": ";", "comma": ",", "pipe": "|", "space": " ", "none": "\0"}
_SAMPLE = 2**21


def read_delimited(path: Path, text: str, reading: Reading) -> Table:
    delimiter = _DELIMITERS.get(reading.delimiter, reading.delimiter.replace("\\t", "\t"))
    if hint := re.match(r'"?sep=(.)"?(?=\n)', text):  # Excel's
        text, delimiter = text[hint.end() :], hint[1] if delimiter == "auto" else delimiter
    if delimiter == "auto":
        sample = text if len(text) < _SAMPLE else text[: text.rfind("\n", 0, _SAMPLE)]
        delimiter = max(_DELIMITERS.values(), key=lambda each: _fit(path, sample, each, reading))
    if len(delimiter) != 1 or delimiter in '"\n\r':
        raise FileError(
            f"task.delimiter={delimiter} is not allowed: give one character, or one of {', '.join(_DELIMITERS)}."
        )
    table = table_from_rows(path, _rows(path, text, delimiter), reading)
    name = next((name for name, each in _DELIMITERS.items() if each == delimiter), repr(delimiter))
    table.description, table.prefers_decimal_comma = f"delimiter {name}", delimiter == ";"
    return table


def _fit(path: Path, sample: str, delimiter: str, reading: Reading) -> tuple[bool, float]:
    """Whether the named columns turn up with this delimiter, and how evenly it splits the rows."""
    head: list[Row] = []
    with suppress(FileError):
        head.extend(itertools.islice((row for row in _rows(path, sample, delimiter) if any(row[1])), HEAD_ROWS))
    if not head:
        return False, 0.0
    start = header_by_names(head, reading.names)
    widths = Counter(len(cells) for _, cells in head[start or 0 :])
    width = widths.most_common(1)[0][0] if start is None else len(head[start][1])
    share = widths[width] / widths.total()
    # One column fits any file, and spaces fit many, so they count only where nothing else does.
    weight = 0.3 if width == 1 else 0.45 if delimiter == " " else 1.0
    return start is not None, round(weight * share, 1) if weight == 1 else weight * share


def _rows(path: Path, text: str, delimiter: str) -> Iterator[Row]:
    csv.field_size_limit(MAX_FILE_BYTES)
    literal = '"' not in text or (delimiter in "\t|\0" and _quotes_are_literal(text, delimiter))
    if not literal and '" ' in text and delimiter != " ":  # the csv module allows no padding after a quote
        text = _quoted_field(delimiter).sub(lambda field: field[0].rstrip(" "), text)
    lines = (line[0] for line in re.finditer(r".*\n|.+", text))
    if delimiter == " ":
        lines = (line.strip(" \t\n") + "\n" for line in lines)
    quoting: Any = csv.QUOTE_NONE if literal else csv.QUOTE_MINIMAL
    reader = csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, list(map(str.strip, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise FileError(
            f"{path}, line {line}: a quote is not closed where its field ends. Put the field in quotes and write each "
            '" inside it as "".'
        ) from error


def _quoted_field(delimiter: str) -> re.Pattern[str]:
    edge = rf"[^{re.escape(delimiter)}\n]"
    return re.compile(rf'(?<!{edge}) *+"(?:[^"]++|"")*+" *+(?!{edge})')


def _quotes_are_literal(text: str, delimiter: str) -> bool:
    """Many TSV files do not quote at all, and the csv module would merge their rows at a leading quote.

    Quotes are taken for quoting only if a program could have put all of them there for a reason.
    """
    fields = _quoted_field(delimiter).findall(text)
    if sum(field.count('"') for field in fields) < text.count('"') or any(
        "\n" in field and delimiter in field for field in fields
    ):
        return True
    needed = any(re.search(rf'[",\n{re.escape(delimiter)}]', field.strip()[1:-1]) for field in fields)
    return not needed and len(fields) < 0.9 * len(re.findall(r"(?m)^.*\w", text))
