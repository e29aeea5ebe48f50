"""Attention maps and the PE as images."""

from typing import Any

import torch
from torch import Tensor, nn

from permlab.nn import Attention, Context, PositionalEncoding, Predictor
from permlab.spec import Batch

_LONGEST = 64
_MOST_HEADS = 8
_MOST_LAYERS = 12


@torch.no_grad()
def pictures_of(predictor: Predictor, batch: Batch) -> dict[str, Tensor]:
    """Images (3, height, width) by tag, for the first row. They show what uses permlab's attention and PEs."""
    row = batch.select(slice(1))
    maps: list[Tensor] = []
    pictures: dict[str, Tensor] = {}

    def watch(module: nn.Module, arguments: tuple[Any, ...], output: Any) -> None:
        if isinstance(module, PositionalEncoding) and (output != arguments[0]).any():
            pictures["pe/added_to_inputs"] = _tiles((output - arguments[0])[:, :_LONGEST, :_LONGEST])
        if isinstance(module, Attention):
            if not maps and len(arguments) > 2:
                scores = _scores_of_equal_elements(module, *arguments[:3])
                if scores.std() > 0:
                    pictures["pe/effect_on_scores"] = _tiles(scores - scores.mean())
            maps.append(output[1][0, :_MOST_HEADS, :_LONGEST, :_LONGEST])

    with nn.modules.module.register_module_forward_hook(watch):
        predictor.eval()(row.inputs, row.valid)
    return pictures | {f"attention/layer_{index}": _tiles(heads) for index, heads in enumerate(maps[:_MOST_LAYERS], 1)}


def _scores_of_equal_elements(attention: Attention, hidden: Tensor, context: Context, pe: PositionalEncoding) -> Tensor:
    """(H, N, N): with all queries and keys the same, whatever varies comes from the PE."""
    start = Context(context.positions[:, :_LONGEST], context.allowed[..., :_LONGEST, :_LONGEST])
    ones = hidden.new_ones(1, attention.heads, start.positions.shape[1], hidden.shape[2] // attention.heads)
    query, key = pe.encode_qk(ones, ones, start)
    return pe.encode_scores(query @ key.mT * attention.scale, query, start)[0, :_MOST_HEADS]


def _tiles(matrices: Tensor) -> Tensor:
    """Matrices side by side: blue above zero, red below."""
    values = (matrices / matrices.abs().max()).nan_to_num().float().cpu()[:, None]
    blue, red = torch.tensor([0.03, 0.25, 0.55]), torch.tensor([0.7, 0.1, 0.1])
    colours = 1 - values.abs() * (1 - torch.where(values > 0, blue[:, None, None], red[:, None, None]))
    enlarged = nn.functional.interpolate(colours, scale_factor=max(1, 120 // max(values.shape[2:])))
    return torch.cat(list(nn.functional.pad(enlarged, (2, 2, 2, 2), value=0.6)), 2)
