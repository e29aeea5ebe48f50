"""The page and the summary of `permlab ask`."""

from pathlib import Path
from typing import TYPE_CHECKING

from permlab.report.pages import render
from permlab.runs.atomic import write_json, write_text

if TYPE_CHECKING:
    from permlab.verdict.answer import Answer


def write_answer(answer: "Answer", title: str, command: str, folder: Path) -> Path:
    """Write summary.json and report.html, and return the page's path."""
    summary = {
        "format": 1,
        "verdict": answer.verdict,
        "sentence": answer.sentence,
        "examples": answer.examples,
        "comparisons": [answer.comparison.to_json() | answer.details()] if answer.comparison else [],
        "notes": answer.notes,
        "commands": [command],
    }
    write_json(folder / "summary.json", summary)
    write_text(folder / "report.html", render("answer.html", title=title, summary=summary))
    return folder / "report.html"
