"""The files that a page links to: its figures as SVG and PDF, and its tables as LaTeX."""

import re
from contextlib import suppress
from pathlib import Path

from permlab.report.drawing import Picture
from permlab.report.results_table import Table
from permlab.runs.atomic import replacing, write_text

_EXPORTS = "exports"
_LONGEST_NAME = 100


class PageFiles:
    def __init__(self) -> None:
        self._contents: dict[Path, bytes] = {}  # by their paths from the page's folder

    def _link(self, words: tuple[str, ...], **files: bytes) -> str:
        """Names hold only what LaTeX and any file system take."""
        stem = name = re.sub(r"[^a-z0-9]+", "-", " ".join(words).lower())[:_LONGEST_NAME].strip("-")
        taken, count = {path.stem for path in self._contents}, 1
        while name in taken:
            name = f"{stem}-{(count := count + 1)}"
        self._contents |= {Path(_EXPORTS, f"{name}.{extension}"): data for extension, data in files.items()}
        return f"{_EXPORTS}/{name}"

    def link_to(self, table: Table, *words: str) -> str:
        notes = "".join(f"% {' '.join(note.split())}\n" for note in table.footnotes)
        return self._link(words, tex=(notes + table.to_latex()).encode(errors="backslashreplace")) + ".tex"

    def linked(self, picture: Picture, *words: str) -> Picture:
        panels = [
            panel._replace(link=self._link((*words, picture.title, panel.title), svg=panel.svg, pdf=panel.pdf))
            for panel in picture.panels
        ]
        return picture._replace(panels=panels)

    def linked_all(self, pictures: dict[str, Picture], *words: str) -> dict[str, Picture]:
        return {name: self.linked(picture, *words) for name, picture in pictures.items()}

    def write(self, folder: Path, others: dict[Path, bytes] | None = None) -> list[str]:
        """Return a warning for each file that another program holds open, as Excel does on Windows."""
        (folder / _EXPORTS).mkdir(exist_ok=True)
        warnings = []
        for path, data in ((others or {}) | self._contents).items():
            try:
                with replacing(folder / path, durable=False) as file:
                    file.write(data)
            except PermissionError:
                if not (folder / path).exists():
                    raise
                warnings.append(
                    f"{path} is out of date, since it could not be replaced. Close any program that has it open, and "
                    "make the report again."
                )
        self._remove_old(folder / _EXPORTS)
        return warnings

    def _remove_old(self, exports: Path) -> None:
        """Those that an earlier report wrote would pass for today's. Other files there are the user's."""
        record, current = exports / ".written", list(map(str, self._contents))
        earlier = record.read_text(errors="replace").splitlines() if record.exists() else []
        for name in set(earlier) - set(current):
            with suppress(OSError):
                (exports / Path(name).name).unlink()
        write_text(record, "\n".join(current), durable=False)
