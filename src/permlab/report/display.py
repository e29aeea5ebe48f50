"""The names and colours of setups, in figures and in tables for a paper."""

import itertools
from collections.abc import Sequence

from matplotlib import colormaps
from matplotlib.colors import to_hex

from permlab.report.drawing import COLOURS, OTHER_COLOURS
from permlab.report.setups import Setup
from permlab.runs.plan import GROUPS

# The order fixes the colours, so add a new PE at the end.
_PE_NAMES = {
    "rope": "RoPE",
    "alibi": "ALiBi",
    "learned": "Learned",
    "t5": "T5",
    "sinusoidal": "Sinusoidal",
    "fox": "FoX",
    "shaw": "Shaw",
    "none": "No PE",
    "rope_yarn": "RoPE + YaRN",
    "fire": "FIRE",
    "cope": "CoPE",
    "kerple": "KERPLE",
    "alibi_directed": "Directed ALiBi",
    "path": "PaTH",
    "stick_breaking": "Stick-breaking",
    "xpos": "xPos",
    "pope": "PoPE",
    "transformer_xl": "Transformer-XL",
    "hard_alibi": "Hard-ALiBi",
    "mlp_bias": "MLP bias",
    "convolution": "Convolution",
    "time2vec": "Time2Vec",
    "p_rope": "p-RoPE",
    "rope_linear": "RoPE + PI",
    "rope_ntk": "RoPE + NTK",
    "rope_partial": "Partial RoPE",
    "rope_some_layers": "RoPE in some layers",
}
_SHADES = [to_hex(colormaps["tab20b"](4 * hue + shade)) for shade in (0, 2, 1, 3) for hue in range(5)]
_PE_COLOURS = dict(zip(_PE_NAMES, [*COLOURS, *_SHADES], strict=False))


def display_name(setup: Setup, names: Sequence[str]) -> str:
    """Put the named settings into words, such as "RoPE, causal mask". If none applies, name the PE or the model."""
    fallback = "pe" if setup.value("pe") else "model"
    words = []
    for name in list(filter(setup.value, names)) or [fallback]:
        value = setup.value(name)
        if name == "pe":
            words.append(_PE_NAMES.get(value, value))
        elif name == "model":
            words.append(value)
        elif name in GROUPS:
            words.append(f"{'no' if value == 'none' else value} {name}")
        else:
            words.append(f"{name.removeprefix('model.')} {value}")
    return ", ".join(words)


def colours_of(setups: list[Setup]) -> dict[Setup, str]:
    """Give each setup the colour of its PE.

    A packaged PE has the same colour in every report. Other PEs, and models without one, get the spare colours in turn.
    """
    keys = {setup: setup.value("pe") or f"model={setup.value('model')}" for setup in setups}
    others = [key for key in dict.fromkeys(keys.values()) if key not in _PE_COLOURS]
    colours = _PE_COLOURS | dict(zip(others, itertools.cycle(OTHER_COLOURS)))
    return {setup: colours[key] for setup, key in keys.items()}
