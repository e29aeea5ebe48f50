"""One colour for each PE of a page. Where the PE is fixed, for each value of the setting that has most."""

from typing import NamedTuple

from matplotlib import colormaps
from matplotlib.colors import to_hex

from permlab.report.cells import OF_A_TASK, Cell, group_by, varying
from permlab.report.drawing import COLOURS

_MORE_COLOURS = [
    to_hex(colormaps[name](4 * hue + shade)) for shade in (0, 1) for name in ("tab20b", "tab20c") for hue in range(5)
]


class Palette(NamedTuple):
    setting: str
    colours: dict[str, str]  # by the setting's value

    @classmethod
    def of(cls, cells: list[Cell]) -> "Palette":
        names = [name for task in group_by(cells, OF_A_TASK) for name in varying(task)]
        has_several_pes = len(group_by(cells, ["pe"])) > 1
        setting = "pe" if has_several_pes else max(names, key=lambda name: len(group_by(cells, [name])), default="pe")
        values, colours = dict.fromkeys(cell.value(setting) for cell in cells), [*COLOURS, *_MORE_COLOURS]
        return cls(setting, {value: colours[place % len(colours)] for place, value in enumerate(values)})

    def colour(self, cell: Cell) -> str:
        return self.colours[cell.value(self.setting)]
