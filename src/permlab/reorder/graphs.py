"""Reordering the nodes of a graph, or of each graph of a batch."""

from typing import Any

import torch
from torch import Tensor

from permlab.errors import SettingError
from permlab.reorder.reorderer import Apart, ByKey, Reorderer, chosen, tensors_of, with_tensors


def edges(index: Any = None, nodes: Any = None) -> Reorderer:
    """Reorder the nodes of a graph or a mesh: their rows move, and whatever names a node is renumbered.

    Edges and faces keep their order, and nodes stay in the graph that `batch` gives them. As in PyTorch Geometric,
    `face` and all integer tensors with "index" in their names hold node numbers.

    Args:
        index: The names of the edge lists, which are (2, edges). By default, those with "edge" in their names.
        nodes: The names of the tensors with a row for each node. By default, `x` or `pos`, or else the first tensor
            that is long enough, and all of that length whose names do not start with "edge" or "face".

    Returns:
        A value for `reorder=`.

    Example:
        >>> graph = {"x": torch.tensor([[5.0], [6.0], [7.0]]), "edge_index": torch.tensor([[0], [1]])}
        >>> permlab.reorder.edges()(graph, [2, 0, 1])["edge_index"].tolist()
        [[1], [2]]
    """
    return _Nodes(index, nodes)


class _Nodes(Reorderer):
    def __init__(self, index: Any, nodes: Any) -> None:
        super().__init__("nodes", lambda tensors: len(self._graph_of(tensors)[1]), self._move, takes_repeats=True)
        self._index, self._nodes = index, nodes

    def _read(self, tensors: ByKey) -> tuple[ByKey, ByKey]:
        """The edge lists, and the tensors with a row for each node."""
        lists = chosen(
            tensors, self._index, _is_edge_list, "an edge list (2, edges), called edge_index or named by index="
        )
        others = {name: value for name, value in tensors.items() if name not in lists}
        rows = chosen(others, self._nodes, _may_be_by_node, "a tensor with a row for each node")
        naming = lists | _pointers(tensors, lists | rows)
        last = max((int(each.max()) for each in naming.values() if each.numel()), default=0)
        usual = [len(rows[name]) for name in ("x", "pos") if name in rows]
        count = next(iter(usual or [len(each) for each in rows.values() if len(each) > last]), 0)
        if last >= count:
            raise SettingError(
                f"One of {list(naming)} names node {last}, which has no row: name the nodes' tensors with nodes=."
            )
        if self._nodes is not None:
            return lists, rows
        rows = {name: value for name, value in rows.items() if len(value) == count}
        as_many_edges = any(each.shape[1] == count for each in lists.values())
        for name, value in list(rows.items())[1:]:
            may_be_pairs = name not in ("x", "pos") and value.shape[1:2] == (count,)
            is_by_node = str(name).startswith(("node", "batch")) or name in ("x", "pos", "y")
            if may_be_pairs or (as_many_edges and not is_by_node and not _numbers_graphs(value, lists)):
                raise SettingError(
                    f"The input {name!r} {tuple(value.shape)} may be by node, by edge or by pair. Name the nodes' "
                    "tensors with nodes=. For a matrix over pairs, write a function for reorder=."
                )
        return lists, rows

    def _graph_of(self, tensors: ByKey) -> tuple[Any, Tensor]:
        """The name of the tensor that numbers each node's graph, if there is one, and those numbers."""
        lists, rows = self._read(tensors)
        count = len(next(iter(rows.values())))
        for name, value in list(tensors.items())[::-1]:
            is_unnamed = isinstance(name, int) and name > 0 and len(value) == count and _numbers_graphs(value, lists)
            if is_unnamed or (str(name).startswith("batch") and value.shape == (count,)):
                return name, value.cpu().long()
        if "ptr" in tensors:
            return None, torch.repeat_interleave(tensors["ptr"].cpu().diff())
        return None, torch.zeros(count, dtype=torch.long)

    def _move(self, tensors: ByKey, order: Tensor) -> ByKey:
        lists, rows = self._read(tensors)
        moved = {name: value[order] for name, value in rows.items()}
        if len(order.unique()) == len(order):
            naming = lists | _pointers(tensors, lists | rows)
            return moved | {name: order.argsort().to(value)[value.long()] for name, value in naming.items()}
        if _pointers(tensors, lists | rows):
            raise SettingError("A node that an index names cannot come twice.")
        # Edges cannot follow a node that comes twice.
        no_edges = {name: value[:0] for name, value in tensors.items() if _is_by_edge(name)}
        return moved | no_edges | {name: value[:, :0] for name, value in lists.items()}

    def parts(self, example: Any) -> list[int]:
        return self._graph_of(tensors_of(example))[1].tolist()

    def apart(self, batch: Any) -> Apart:
        """Split a batch into its graphs."""
        tensors = tensors_of(batch)
        (lists, rows), (numbering, graph_of) = self._read(tensors), self._graph_of(tensors)
        of_one = edges(list(lists), [name for name in rows if name != numbering or len(rows) == 1])
        if hasattr(batch, "to_data_list"):
            return batch.to_data_list(), type(batch).from_data_list, of_one
        if (
            numbering is None
            or len(lists) > 1
            or "ptr" in tensors
            or _pointers(tensors, lists | rows)
            or not _numbers_graphs(graph_of, lists)
        ):
            raise SettingError(
                "Pass a list of graphs, a Batch, or one edge list and a `batch` that numbers the graphs, with no `ptr`."
            )
        ((listed, pairs),), sizes = lists.items(), graph_of.bincount().tolist()
        owners = dict.fromkeys([*rows, numbering], graph_of)
        for name in (name for name, value in tensors.items() if name not in (*owners, listed) and value.ndim):
            by_edge = len(tensors[name]) == pairs.shape[1] and (_is_by_edge(name) or pairs.shape[1] != len(sizes))
            if by_edge or len(tensors[name]) == len(sizes):
                owners[name] = graph_of[pairs[0].cpu()] if by_edge else torch.arange(len(sizes))

        def graph(number: int) -> Any:
            own = pairs[:, graph_of[pairs[0].cpu()] == number] - sum(sizes[:number])
            return with_tensors(
                batch, {name: tensors[name][each == number] for name, each in owners.items()} | {listed: own}
            )

        def joined(graphs: list[Any]) -> Any:
            found = list(map(tensors_of, graphs))
            counts = torch.tensor([len(each[numbering]) for each in found])
            whole = {name: torch.cat([each[name] for each in found]) for name in owners}
            firsts = (counts.cumsum(0) - counts).tolist()
            whole[listed] = torch.cat([each[listed] + first for each, first in zip(found, firsts, strict=True)], 1)
            return with_tensors(batch, whole | {numbering: torch.repeat_interleave(counts).to(tensors[numbering])})

        return list(map(graph, range(len(sizes)))), joined, of_one


def _is_edge_list(name: Any, value: Tensor) -> bool:
    """Return True for edges (2, edges) or faces (corners, faces). `name` is None if the caller has named them."""
    if value.ndim != 2 or value.is_floating_point():
        return False
    if name in ("face", None):
        return 2 <= len(value) <= 4
    return len(value) == 2 and (isinstance(name, int) or "edge" in name)


def _is_by_edge(name: Any) -> bool:
    return str(name).startswith(("edge", "face"))


def _may_be_by_node(name: Any, value: Tensor) -> bool:
    return value.ndim > 0 and not _is_by_edge(name) and name != "ptr" and not _names_nodes(name, value)


def _names_nodes(name: Any, value: Tensor) -> bool:
    return "index" in str(name) and "batch" not in str(name) and not value.is_floating_point()


def _pointers(tensors: ByKey, known: ByKey) -> ByKey:
    """The other tensors that name nodes, as `root_index` does."""
    return {name: value for name, value in tensors.items() if _names_nodes(name, value) and name not in known}


def _numbers_graphs(value: Tensor, lists: ByKey) -> bool:
    """Return True for a `batch` vector: it numbers the graphs in order from 0, and no edge joins two of them."""
    if value.ndim != 1 or value.dtype not in (torch.int32, torch.int64) or value[0] or (value.diff() < 0).any():
        return False
    return not any(value.cpu()[each.cpu().long()].diff(dim=0).any() for each in lists.values())
