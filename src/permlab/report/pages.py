"""Render the templates as HTML pages that need no other file and no network."""

import base64
import functools
import html
import re
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from permlab import __version__
from permlab.report.table import Bold
from permlab.runs.writing import as_bytes
from permlab.verdict.memo import tables_of, where_in_words


def _with_code(text: str) -> str:
    """Escape text as HTML, and set what is between backticks as code."""
    return re.sub("`([^`]*)`", r"<code>\1</code>", html.escape(text))


@functools.cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("permlab.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["with_code"] = _with_code
    environment.filters["base64"] = lambda data: base64.b64encode(as_bytes(data)).decode()
    environment.globals |= {"tables_of": tables_of, "where_in_words": where_in_words}
    environment.tests["bold"] = lambda text: isinstance(text, Bold)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment


def render(template: str, **values: Any) -> str:
    """Fill in a file of templates/. Values are escaped, so a user's text stays text."""
    return _environment().get_template(template).render(version=__version__, **values)
