"""A line on standard error that is written over as work goes on, and wiped at the end."""

import sys


class StatusLine:
    """It shows nothing unless standard error is a terminal."""

    def __init__(self) -> None:
        self.is_visible = bool(sys.stderr and sys.stderr.isatty())
        self._width = 0

    def show(self, text: str) -> None:
        if self.is_visible:
            print(text.ljust(self._width), end="\r", file=sys.stderr, flush=True)
            self._width = len(text)

    def wipe(self) -> None:
        if self._width:
            self.show("")
