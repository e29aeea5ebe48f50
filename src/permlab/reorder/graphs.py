"""Reordering the nodes of a graph, or of each graph of a batch."""

from typing import Any

import torch
from torch import Tensor

from permlab.errors import SettingError
from permlab.reorder.reorderer import Reorderer, SplitBatch, TensorsByKey, concatenate, select, tensors_of, with_tensors

_USUAL_NODE_TENSORS = ("x", "pos")


def edges(index: Any = None, nodes: Any = None) -> Reorderer:
    """Reorder the nodes of a graph or a mesh: their features move, and every index of a node is renumbered.

    Edges and faces keep their order, and nodes stay in the graph that `batch` gives them. As in PyTorch Geometric,
    `face` and all integer tensors with "index" in their names hold node numbers.

    Args:
        index: The names of the edge lists, which are (2, edges). By default, those with "edge" in their names.
        nodes: The names of the tensors with a row for each node. By default, all that are as long as `x` or `pos`
            and whose names do not start with "edge" or "face". Without `x` and `pos`, the first tensor that has a
            row for every node in the edge lists sets the length.

    Returns:
        A value for `reorder=`.

    Example:
        >>> graph = {"x": torch.tensor([[5.0], [6.0], [7.0]]), "edge_index": torch.tensor([[0], [1]])}
        >>> permlab.reorder.edges()(graph, [2, 0, 1])["edge_index"].tolist()
        [[1], [2]]
    """
    return _NodeReorderer(index, nodes)


class _NodeReorderer(Reorderer):
    def __init__(self, index: Any, nodes: Any) -> None:
        super().__init__("nodes", lambda tensors: self._read(tensors).node_count, self._move, takes_repeats=True)
        self._index = index
        self._nodes = nodes

    def _read(self, tensors: TensorsByKey) -> "_Graph":
        return _Graph(tensors, self._index, self._nodes)

    def _move(self, tensors: TensorsByKey, order: Tensor) -> TensorsByKey:
        graph = self._read(tensors)
        moved = {name: tensor[order] for name, tensor in graph.node_tensors.items()}
        if len(order.unique()) == len(order):
            for name, indices in (graph.edge_lists | graph.other_indices).items():
                moved[name] = order.argsort().to(indices)[indices.long()]
            return moved
        # An edge cannot follow a node that is repeated, so such a graph gets no edges.
        if graph.other_indices:
            raise SettingError(f"A node cannot be repeated, since {list(graph.other_indices)} may refer to it.")
        moved |= {name: tensor[:0] for name, tensor in tensors.items() if _has_edge_name(name)}
        return moved | {name: edge_list[:, :0] for name, edge_list in graph.edge_lists.items()}

    def parts(self, example: Any) -> list[int]:
        _, graph_of_node = self._read(tensors_of(example)).batch_vector()
        return graph_of_node.tolist()

    def split_batch(self, batch: Any) -> SplitBatch:
        """Split a batch into its graphs. Return them, a function that joins graphs again, and the reorderer of one."""
        tensors = tensors_of(batch)
        graph = self._read(tensors)
        batch_key, graph_of_node = graph.batch_vector()
        node_keys = list(graph.node_tensors)
        reorderer = edges(list(graph.edge_lists), [key for key in node_keys if key != batch_key] or node_keys)
        if hasattr(batch, "to_data_list"):
            return batch.to_data_list(), type(batch).from_data_list, reorderer

        (edges_key, edge_list), *other_lists = graph.edge_lists.items()
        has_more_to_split = other_lists or graph.other_indices or "ptr" in tensors
        if batch_key is None or has_more_to_split or not graph.is_batch_vector(graph_of_node):
            raise SettingError(
                "This batch cannot be split into its graphs. Pass a list of graphs or a PyTorch Geometric Batch. Plain "
                "tensors need one edge list, a `batch` vector that numbers the graphs in order, and no `ptr`."
            )
        node_counts = graph_of_node.bincount().tolist()
        graph_count = len(node_counts)
        graph_of_edge = graph_of_node[edge_list[0].cpu()]
        graph_of_row = dict.fromkeys([*node_keys, batch_key], graph_of_node)  # for each tensor that is split
        for key, tensor in tensors.items():
            if key in graph_of_row or key == edges_key or not tensor.ndim:
                continue
            size = len(tensor)
            if size == len(graph_of_edge) and (size != graph_count or _has_edge_name(key)):
                graph_of_row[key] = graph_of_edge
            elif size == graph_count:
                graph_of_row[key] = torch.arange(graph_count)

        def single_graph(number: int) -> Any:
            own = {key: tensors[key][graphs == number] for key, graphs in graph_of_row.items()}
            own[edges_key] = edge_list[:, graph_of_edge == number] - sum(node_counts[:number])
            return with_tensors(batch, own)

        def join(examples: list[Any]) -> Any:
            graphs = list(map(tensors_of, examples))
            counts = torch.tensor([len(each[batch_key]) for each in graphs])
            offsets = (counts.cumsum(0) - counts).tolist()
            joined = concatenate(graphs, graph_of_row)
            shifted = [each[edges_key] + offset for each, offset in zip(graphs, offsets, strict=True)]
            joined[edges_key] = torch.cat(shifted, 1)
            joined[batch_key] = torch.repeat_interleave(counts).to(tensors[batch_key])
            return with_tensors(batch, joined)

        return list(map(single_graph, range(graph_count))), join, reorderer


class _Graph:
    """The roles of the tensors of a graph or a batch of graphs. `index` and `nodes` are as in `edges`.

    Attributes:
        edge_lists: The edges and the faces.
        node_tensors: The tensors with a row for each node.
        other_indices: Further tensors that hold node numbers, such as `root_index`.
        node_count: The number of nodes.
    """

    def __init__(self, tensors: TensorsByKey, index: Any, nodes: Any) -> None:
        self._tensors = tensors
        self.edge_lists = edge_lists = select(
            tensors, index, _is_edge_list, "an edge list (2, edges) that is called edge_index or named by index="
        )
        others = {name: tensor for name, tensor in tensors.items() if name not in edge_lists}
        candidates = select(others, nodes, _may_be_node_tensor, "a tensor with a row for each node")
        self.other_indices = {
            name: tensor for name, tensor in others.items() if name not in candidates and _holds_indices(name, tensor)
        }

        indices = edge_lists | self.other_indices
        last_node = max((int(tensor.max()) for tensor in indices.values() if tensor.numel()), default=0)
        sizes = [len(candidates[name]) for name in _USUAL_NODE_TENSORS if name in candidates]
        sizes += [size for size in map(len, candidates.values()) if size > last_node]
        count = sizes[0] if sizes else 0
        if last_node >= count:
            raise SettingError(
                f"One of {list(indices)} refers to node {last_node}, but the node features have too few rows for that. "
                "Name the tensors that have a row for each node with nodes=."
            )
        if nodes is None:
            candidates = {name: tensor for name, tensor in candidates.items() if len(tensor) == count}
            for name, tensor in list(candidates.items())[1:]:
                self._refuse_if_ambiguous(name, tensor)
        self.node_tensors = candidates
        self.node_count = len(next(iter(candidates.values())))

    def _refuse_if_ambiguous(self, name: Any, tensor: Tensor) -> None:
        """Raise SettingError if a tensor with a row for each node could also be about edges or pairs of nodes."""
        if name in _USUAL_NODE_TENSORS:
            return
        count = len(tensor)
        is_square = tensor.shape[1:2] == (count,)
        has_node_name = name == "y" or str(name).startswith(("node", "batch"))
        has_as_many_edges = any(edge_list.size(1) == count for edge_list in self.edge_lists.values())
        if is_square or (has_as_many_edges and not (has_node_name or self.is_batch_vector(tensor))):
            raise SettingError(
                f"It is not clear whether the input {name!r} {tuple(tensor.shape)} is indexed by node, by edge or by "
                "pair of nodes. Name the tensors that have a row for each node with nodes=. For a matrix over pairs, "
                "write your own function for reorder=."
            )

    def batch_vector(self) -> tuple[Any, Tensor]:
        """Return the key of the tensor that gives each node's graph, or None, and each node's graph."""
        tensors = self._tensors
        for key, tensor in reversed(tensors.items()):
            if tensor.shape == (self.node_count,):
                is_later_in_tuple = isinstance(key, int) and key > 0
                if str(key).startswith("batch") or (is_later_in_tuple and self.is_batch_vector(tensor)):
                    return key, tensor.cpu().long()
        if "ptr" in tensors:
            return None, torch.repeat_interleave(tensors["ptr"].cpu().diff())
        return None, torch.zeros(self.node_count).long()

    def is_batch_vector(self, tensor: Tensor) -> bool:
        """Return True if `tensor` numbers the nodes' graphs in order from 0, and no edge joins two of those graphs."""
        graphs = tensor.cpu()
        if graphs.ndim != 1 or graphs.dtype not in (torch.int32, torch.int64) or graphs[0] or (graphs.diff() < 0).any():
            return False
        return not any(graphs[edge_list.cpu().long()].diff(dim=0).any() for edge_list in self.edge_lists.values())


def _is_edge_list(name: Any, tensor: Tensor) -> bool:
    """Return True for edges (2, edges) or faces (corners, faces). `name` is None if the user has named the tensor."""
    if tensor.ndim != 2 or tensor.is_floating_point():
        return False
    if name in ("face", None):
        return 2 <= len(tensor) <= 4
    return len(tensor) == 2 and (isinstance(name, int) or "edge" in name)


def _has_edge_name(name: Any) -> bool:
    return str(name).startswith(("edge", "face"))


def _may_be_node_tensor(name: Any, tensor: Tensor) -> bool:
    return tensor.ndim > 0 and not (name == "ptr" or _has_edge_name(name) or _holds_indices(name, tensor))


def _holds_indices(name: Any, tensor: Tensor) -> bool:
    """Return True for a tensor that PyTorch Geometric would take to hold node numbers."""
    name = str(name)
    return "index" in name and "batch" not in name and not tensor.is_floating_point()
