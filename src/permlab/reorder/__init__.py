"""Ready values for `reorder=` in `permlab.audit` and `permlab.shuffle_test`. Each knows its own `length`.

They take an example that is a tensor, an array, a dict or tuple of them, or a graph of torch_geometric.
"""

from permlab.reorder.chunks import patches, spans
from permlab.reorder.graphs import edges
from permlab.reorder.reorderer import Reorderer

__all__ = ["Reorderer", "edges", "patches", "spans"]
