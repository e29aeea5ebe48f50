"""Letting paths and column names be typed as they are. Hydra's grammar refuses much of what they can hold."""

import re
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString

PATH_SETTINGS = ("output_dir", "task.path", "task.test_path")
_COLUMN_SETTINGS = ("task.label", "task.input", "task.pair", "task.group", "task.split", "task.sheet")
_TEXT_SETTINGS = ("task.delimiter", "task.encoding")
_NUMBER = re.compile(r"-?(0|[1-9]\d*)|0?\.\d+")
_ITEM = re.compile(r"""\s*('[^']*'|"[^"]*"|[^,]+?)\s*(?:,|$)""")


def quote(text: str) -> str:
    escaped = re.sub(r"(\\*)\$\{", r"\1\1\\${", text)  # or it would be an interpolation
    return QuotedString(escaped, Quote.single).with_quotes()


def _value(text: str, is_path: bool) -> str:
    already_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    return text if already_quoted or text == "null" or (_NUMBER.fullmatch(text) and not is_path) else quote(text)


def quoted(override: str, multirun: bool) -> str:
    """`override` as Hydra's grammar needs it."""
    key, equals, text = override.partition("=")
    name = key.lstrip("+")
    if not equals or name not in (*PATH_SETTINGS, *_COLUMN_SETTINGS, *_TEXT_SETTINGS):
        return override
    is_path = name in PATH_SETTINGS
    if name in _COLUMN_SETTINGS and text.startswith("[") and text.endswith("]"):
        return f"{key}=[{','.join(_value(item, False) for item in _ITEM.findall(text[1:-1]))}]"
    if is_path and name != "output_dir":
        sweeps = not Path(text).expanduser().exists() and all(
            Path(item).expanduser().exists() for item in text.split(",")
        )
    else:
        sweeps = multirun and name in _COLUMN_SETTINGS
    return f"{key}={','.join(_value(item, is_path) for item in (_ITEM.findall(text) if sweeps else [text]))}"
