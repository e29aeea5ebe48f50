"""Reordering the nodes of a graph, or of each graph of a batch."""

from typing import Any

import torch
from torch import Tensor

from permlab.errors import SettingError
from permlab.reorder.reorderer import Apart, ByKey, Reorderer, chosen, tensors_of, with_tensors


def edges(index: Any = None, nodes: Any = None) -> Reorderer:
    """The nodes of a graph: their rows move, and the edge list (2, edges) is renumbered and keeps its order.

    `index` names the edge lists. `nodes` names the tensors with a row for each node: by default, `x` or the first
    other tensor that is long enough, and all of its length whose names do not start with "edge". Nodes stay in the
    graph that `batch` gives them. Other whole numbers whose names end in "_index" are renumbered too.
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
        last = max((int(each.max()) for each in lists.values() if each.numel()), default=0)
        count = len(rows["x"]) if "x" in rows else next((len(each) for each in rows.values() if len(each) > last), 0)
        if last >= count:
            raise SettingError(f"The edges name node {last}, which has no row: name the nodes' tensors with nodes=.")
        if self._nodes is not None:
            return lists, rows
        rows = {name: value for name, value in rows.items() if len(value) == count}
        as_many_edges = any(each.shape[1] == count for each in lists.values())
        for name, value in list(rows.items())[1:]:
            may_be_pairs = name not in ("x", "pos") and value.shape[1:2] == (count,)
            if may_be_pairs or (as_many_edges and isinstance(name, int) and not _numbers_graphs(value, lists)):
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
        no_edges = {name: value[:0] for name, value in tensors.items() if str(name).startswith("edge")}
        return moved | no_edges | {name: value[:, :0] for name, value in lists.items()}

    def parts(self, example: Any) -> list[int]:
        return self._graph_of(tensors_of(example))[1].tolist()

    def apart(self, batch: Any) -> Apart:
        """Its rows are its graphs."""
        tensors = tensors_of(batch)
        (lists, rows), (numbering, graph_of) = self._read(tensors), self._graph_of(tensors)
        of_one = edges(list(lists), [name for name in rows if name != numbering or len(rows) == 1])
        if hasattr(batch, "to_data_list"):
            return batch.to_data_list(), type(batch).from_data_list, of_one
        if (
            numbering is None
            or len(lists) > 1
            or _pointers(tensors, lists | rows)
            or not _numbers_graphs(graph_of, lists)
        ):
            raise SettingError(
                "Pass a list of graphs, or one edge list and a `batch` that numbers the graphs in order."
            )
        ((listed, pairs),), sizes = lists.items(), graph_of.bincount().tolist()
        owners = dict.fromkeys([*rows, numbering], graph_of)
        for name in (name for name, value in tensors.items() if name not in (*owners, listed) and value.ndim):
            by_edge = len(tensors[name]) == pairs.shape[1] and (
                str(name).startswith("edge") or pairs.shape[1] != len(sizes)
            )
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
    by_name = not isinstance(name, str) or "edge" in name
    return by_name and value.ndim == 2 and len(value) == 2 and not value.is_floating_point()


def _may_be_by_node(name: Any, value: Tensor) -> bool:
    return value.ndim > 0 and not str(name).startswith("edge") and name != "ptr" and not str(name).endswith("_index")


def _pointers(tensors: ByKey, known: ByKey) -> ByKey:
    """Others that name nodes, by torch_geometric's convention, as `root_index` does."""
    found = {name: value for name, value in tensors.items() if str(name).endswith("_index") and name not in known}
    return {name: value for name, value in found.items() if not value.is_floating_point()}


def _numbers_graphs(value: Tensor, lists: ByKey) -> bool:
    """From 0 on, in order, with no edge between two."""
    if value.ndim != 1 or value.dtype not in (torch.int32, torch.int64) or value[0] or (value.diff() < 0).any():
        return False
    return all(torch.equal(*value.cpu()[each.cpu().long()]) for each in lists.values())
