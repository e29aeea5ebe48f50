"""From any example to its elements."""

from typing import Any

from permlab.errors import SettingError
from permlab.symmetry.adapters import Adapter, is_module
from permlab.symmetry.inputs.elements import WHAT_TO_PASS, Elements, Options, has_other_orders
from permlab.symmetry.inputs.items import as_numbers
from permlab.symmetry.inputs.reordered import Reordered


def read(adapter: Adapter, example: Any, options: Options, fixed: Any, has_rows: bool) -> Elements:
    """Find what may move in `example`, without calling the model.

    With `reorder=`, an example that `has_rows` holds many rows, as the shuffle test's does. Otherwise it is one row.
    """
    if options.length is not None and options.reorder is None:
        raise SettingError("length= goes with reorder=. Otherwise the example sets the length itself.")
    if options.field is not None and hasattr(example, "columns"):
        example = example.to_dict("records")
    uses_default_reading = type(adapter).elements is Adapter.elements and options.reorder is None
    if uses_default_reading and options.axes is None and options.field is None and _is_graph(example):
        from permlab.reorder import edges  # it needs torch, which texts do without

        options = options._replace(reorder=edges())
    elif uses_default_reading and is_module(adapter.model) and isinstance(example, list):
        numbers = as_numbers(example)  # a module takes them as a tensor
        example = example if numbers is None else numbers

    elements = adapter.elements(example, options) if options.reorder is None else Reordered(example, options, has_rows)
    elements.hold(() if fixed is None else fixed)
    if not any(map(has_other_orders, elements.parts)):
        hint = 'To reorder the letters of texts, pass tokens="chars".' if elements.things == "words" else WHAT_TO_PASS
        raise SettingError(f"The example has no row of two or more elements that may move. {hint}")
    return elements


def _is_graph(example: Any) -> bool:
    """Return True for a graph or a mesh, or a list of them, with the keys that PyTorch Geometric uses."""
    first = example[0] if isinstance(example, list) and example else example
    keys = first.keys() if hasattr(first, "keys") and not hasattr(first, "iloc") else ()
    return any(key in keys and hasattr(first[key], "ndim") and first[key].ndim == 2 for key in ("edge_index", "face"))
