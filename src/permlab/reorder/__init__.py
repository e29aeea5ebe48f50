"""Ready-made values for `reorder=` in `permlab.audit` and `permlab.shuffle_test`. They need no `length=`.

The example may be a tensor, an array, a dict or tuple of them, or a graph of PyTorch Geometric.
"""

from permlab.reorder.graphs import edges
from permlab.reorder.reorderer import Reorderer, patches, spans

__all__ = ["Reorderer", "edges", "patches", "spans"]
