"""Choose how to read an example, and check that something in it can move."""

from typing import Any

from permlab.errors import SettingError
from permlab.symmetry.adapters import Adapter, is_module
from permlab.symmetry.inputs.elements import WHAT_TO_PASS, Elements, Options, has_other_orders
from permlab.symmetry.inputs.items import as_numbers
from permlab.symmetry.inputs.reordered import CustomReorder


def read(adapter: Adapter, example: Any, options: Options, fixed: Any, has_rows: bool) -> Elements:
    """Find what may move in `example`, without calling the model.

    `has_rows` matters only with `reorder=`. It is True for the shuffle test, whose input holds many rows, and False
    for the audit, which reorders its example as a whole.
    """
    if options.length is not None and options.reorder is None:
        raise SettingError("length= goes with reorder=. Without it, the length is read from the example.")
    if options.field is not None and hasattr(example, "columns"):
        example = example.to_dict("records")

    if options.reorder is None and type(adapter).elements is Adapter.elements:
        if options.axes is None and options.field is None and _is_graph(example):
            from permlab.reorder import edges  # imports torch, which texts do not need

            options = options._replace(reorder=edges())
        elif is_module(adapter.model) and isinstance(example, list):
            numbers = as_numbers(example)  # a module needs them as one tensor
            example = example if numbers is None else numbers

    if options.reorder is None:
        elements = adapter.elements(example, options)
    else:
        elements = CustomReorder(example, options, has_rows)
    if fixed is not None:
        elements.hold(fixed)
    if not any(map(has_other_orders, elements.parts)):
        hint = 'To reorder the letters of texts, pass tokens="chars".' if elements.things == "words" else WHAT_TO_PASS
        raise SettingError(f"The example has no row of two or more elements that may move. {hint}")
    return elements


def _is_graph(example: Any) -> bool:
    """Return True for a graph or a mesh, or a list of them, with the keys that PyTorch Geometric uses."""
    first = example[0] if isinstance(example, list) and example else example
    keys = first.keys() if hasattr(first, "keys") and not hasattr(first, "iloc") else ()
    return any(key in keys and getattr(first[key], "ndim", 0) == 2 for key in ("edge_index", "face"))
