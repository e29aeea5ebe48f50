"""A table as LaTeX that needs only booktabs, and that fits a page of the class `article`."""

import re
import textwrap

from permlab.report.table import Bold, Table

_ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "`": r"\textasciigrave{}", '"': "''", "[": "{[}", "*": "{*}"}
    | {"±": r"$\pm$", "↑": r"$\uparrow$", "↓": r"$\downarrow$", "×": r"$\times$"}
)
_TEXT_WIDTH, _COLUMN_GAP = 345, 6  # points
# At least the width of such a character in Computer Modern at \footnotesize. The first pattern that fits counts.
_WIDTHS = {"[.,il]": 2.4, " ": 2.9, "[()frst]": 3.4, "[0-9aceo]": 4.3, "[mw±+-]": 7.1, "[a-z]": 4.8, ".": 8.8}
_WIDER_IN_BOLD = 3.5  # for a number
_MOST_LINES = 42  # of one tabular
_MOST_LETTERS, _MOST_WIDE_LETTERS = 24, 18  # of a line in a cell


def as_latex(table: Table) -> str:
    """A table that is too wide or too long becomes several tabulars, which each repeat the first column."""
    grid = [[_wrapped(text) for text in line] for line in (table.headings, *table.lines)]
    widths = [_COLUMN_GAP + max(_width(text) for cell in column for text in cell) for column in zip(*grid, strict=True)]
    heights = [max(map(len, line)) for line in grid]
    parts = [f"% {' '.join(note.split())}" for note in table.notes]
    for columns in _pieces(widths, _TEXT_WIDTH):
        for rows in _pieces(heights, _MOST_LINES):
            heading, *lines = (" & ".join(_cell(grid[row][each]) for each in columns) + r" \\" for row in rows)
            parts.append(
                rf"{{\footnotesize\setlength{{\tabcolsep}}{{3pt}}\centering\begin{{tabular}}{{{'l' * len(columns)}}}"
            )
            parts += [r"\toprule", heading, r"\midrule", *lines, r"\bottomrule", r"\end{tabular}\par}\medskip"]
    return "\n".join(parts) + "\n"


def _pieces(sizes: list[float] | list[int], room: float) -> list[list[int]]:
    """Split the indices into pieces whose sizes fit the room. Each piece starts with index 0."""
    pieces = [[0]]
    for index in range(1, len(sizes)):
        if len(pieces[-1]) > 1 and sum(sizes[each] for each in pieces[-1]) + sizes[index] > room:
            pieces.append([0])
        pieces[-1].append(index)
    return pieces


def _wrapped(text: str) -> list[str]:
    """A cell's lines. Each is under half the page wide, so any column fits beside the first."""
    lines = textwrap.wrap(text, _MOST_LETTERS)
    if any(_width(line) + _COLUMN_GAP > _TEXT_WIDTH / 2 for line in lines):
        lines = textwrap.wrap(text, _MOST_WIDE_LETTERS)
    first, *rest = lines or [""]
    return [type(text)(first), *rest]


def _width(text: str) -> float:
    widths = (next(width for pattern, width in _WIDTHS.items() if re.match(pattern, each)) for each in text)
    return sum(widths) + _WIDER_IN_BOLD * isinstance(text, Bold)


def _cell(lines: list[str]) -> str:
    texts = []
    for line in lines:
        text = re.sub(r"(?<![\w-])-(?=\d)", "$-$", line.translate(_ESCAPES)).replace("--", "-{}-")
        texts.append(re.sub(r"^\S+", r"\\textbf{\g<0>}", text) if isinstance(line, Bold) else text)
    return texts[0] if len(texts) == 1 else r"\shortstack[l]{" + r"\\".join(texts) + "}"
