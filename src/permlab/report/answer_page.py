"""The page and the summary of `permlab ask`."""

from pathlib import Path
from typing import TYPE_CHECKING

from permlab.report.page_files import PageFiles
from permlab.report.pages import render
from permlab.report.verdict_figures import verdict_pictures
from permlab.runs.integrity import FORMAT
from permlab.runs.writing import ReportFolder

if TYPE_CHECKING:
    from permlab.verdict.answer import Answer


def write_answer(answer: "Answer", title: str, command: str, folder: ReportFolder) -> Path:
    """Write summary.json, report.html and its figures, and return the page's path."""
    compared = [answer.summary] if answer.verdict else []
    summary = {
        "format": FORMAT,
        "verdict": answer.verdict,
        "sentence": answer.sentence,
        "examples": answer.examples,
        "comparisons": compared,
        "notes": answer.notes,
        "commands": [command],
    }
    files = PageFiles(folder)
    verdicts = [(each, verdict_pictures(each)) for each in compared]
    for _, pictures in verdicts:
        files.add_pictures(pictures.values(), "verdict")
    warnings = files.write()
    page = render("answer.html", title=title, summary=summary, verdicts=verdicts, warnings=warnings)
    return files.write_page(summary, page)
