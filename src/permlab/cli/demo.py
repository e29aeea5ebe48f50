"""`permlab demo`: the numeric check of permutation equivariance, through permlab's own attention layer."""

import itertools
from argparse import Namespace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from permlab.cli.outputs import default_page, output_file
from permlab.nn import Alibi, Attention, Context, PositionalEncoding, Rope, Sinusoidal, causal_mask, full_mask
from permlab.nn.masks import Mask
from permlab.report.demo_page import demo_page

_LENGTH, _WIDTH = 8, 16
_SENTENCES = ["私 は 犬 を 見 た", "犬 は 私 を 見 た"]
_GLOSSES = ["I", "(topic)", "dog", "(object)", "see", "(past)"]
_UNIT = 10**5  # the page holds pooled vectors as whole multiples of its inverse


class _Variant(NamedTuple):
    pe: PositionalEncoding
    mask: Mask
    explanation: str


class _SteepAlibi(Alibi):
    """One head's slope would be 1/256, too gentle to show over six words. This is the first of eight heads."""

    def encode_scores(self, scores: Tensor, query: Tensor, context: Context) -> Tensor:
        return super().encode_scores(scores.expand(-1, 8, -1, -1), query, context)[:, :1]


_VARIANTS = {
    "no PE": _Variant(
        PositionalEncoding(),
        full_mask,
        "No positional encoding (PE): the weights move with the words, and that is all.",
    ),
    "sinusoidal PE": _Variant(Sinusoidal(), full_mask, "A vector of waves for each place is added to the word there."),
    "RoPE": _Variant(
        Rope(_WIDTH, 1), full_mask, "RoPE turns each word's vectors by an angle that grows with its place."
    ),
    "ALiBi": _Variant(
        _SteepAlibi(),
        full_mask,
        "ALiBi lowers the weight of distant words. Reversing keeps all distances: try it, and watch the pooled vector.",
    ),
    "causal mask, no PE": _Variant(
        PositionalEncoding(), causal_mask, "No PE, but each word may look only at itself and those before it."
    ),
}


def _layer(source: np.random.Generator) -> Attention:
    query, key, value = (torch.tensor(source.standard_normal((_WIDTH, _WIDTH)) / _WIDTH**0.5) for _ in range(3))
    layer = Attention(_WIDTH, heads=1).double()
    weights = {layer.query: query, layer.key_value: torch.cat([key, value], 1), layer.output: torch.eye(_WIDTH)}
    for linear, weight in weights.items():
        linear.weight.copy_(weight.T)
        linear.bias.zero_()
    return layer


def _attend(layer: Attention, inputs: Tensor, variant: _Variant) -> tuple[np.ndarray, np.ndarray]:
    """The outputs (B, N, D) and the weights (B, N, N)."""
    positions = torch.arange(inputs.shape[1])[None]
    allowed = variant.mask(positions[:, :, None], positions[:, None, :])[:, None]
    output, weights = layer(variant.pe(inputs, positions), Context(positions, allowed), variant.pe)
    return output.numpy(), weights[:, 0].numpy()


def _interactive_data(layer: Attention, rows: Tensor, starts: list[list[int]]) -> dict[str, Any]:
    """What the layer gives for every order of the words. Each word is one of the rows."""
    orders, variants = list(itertools.permutations(starts[0])), {}
    for name, variant in _VARIANTS.items():
        outputs, weights = _attend(layer, rows[torch.tensor(orders)], variant)
        variants[name] = {
            "explanation": variant.explanation,
            "weights": np.rint(100 * weights).astype(int).reshape(len(orders), -1).tolist(),
            "pooled": np.rint(_UNIT * outputs.mean(1)).astype(int).tolist(),
        }
    return {
        "words": _SENTENCES[0].split(),
        "glosses": _GLOSSES,
        "starts": starts,
        "orders": ["".join(map(str, order)) for order in orders],
        "unit": _UNIT,
        "variants": variants,
    }


@torch.no_grad()
def demo_numbers() -> dict[str, Any]:
    source = np.random.default_rng(42)
    layer, rows = _layer(source), torch.tensor(source.standard_normal((_LENGTH, _WIDTH)))
    order = source.permutation(_LENGTH).tolist()
    both = torch.stack([rows, rows[order]])
    starts = [list(map(_SENTENCES[0].split().index, sentence.split())) for sentence in _SENTENCES]
    residuals, weights, sentence_gaps = {}, {}, {}
    for name, variant in _VARIANTS.items():
        (output, reordered), (before, after) = _attend(layer, both, variant)
        residuals[name] = float(np.linalg.norm(reordered - output[order]))
        weights[name] = [before, after, before[order][:, order]]
        first, second = _attend(layer, rows[torch.tensor(starts)], variant)[0].mean(1)
        sentence_gaps[name] = float(np.linalg.norm(first - second))
    queries, keys = layer.query(both), layer.key_value(both)[..., :_WIDTH]
    outputs = _attend(layer, both, _VARIANTS["no PE"])[0]
    return {
        "rows": rows.numpy(),
        "permutation": order,
        "queries": queries.numpy(),
        "scores": (queries @ keys.mT * layer.scale).numpy(),
        "weights": weights,
        "outputs": outputs,
        "encoding": Sinusoidal()(torch.zeros_like(both[:1]), torch.arange(_LENGTH)[None])[0].numpy(),
        "norm": float(np.linalg.norm(outputs[0])),
        "residuals": residuals,
        "weight_gaps": {name: float(np.abs(after - moved).max()) for name, (_, after, moved) in weights.items()},
        "sentences": _SENTENCES,
        "sentence_gaps": sentence_gaps,
        "live": _interactive_data(layer, rows, starts),
    }


def run(options: Namespace) -> None:
    page = output_file(options.output or default_page("demo"))
    numbers = demo_numbers()
    lines = {"|f(X)|": numbers["norm"]}
    lines |= {f"|f(PX) - P f(X)|, {variant}": value for variant, value in numbers["residuals"].items()}
    lines["largest entry of A(PX) - P A P^T, no PE"] = numbers["weight_gaps"]["no PE"]
    lines |= {
        f"gap between two pooled sentences, {variant}": value for variant, value in numbers["sentence_gaps"].items()
    }
    for name, value in lines.items():
        print(f"{name:<54}{value:.3f}" if value > 1e-3 else f"{name:<54}{value:.1e}")
    page.write(demo_page(numbers))
    print(f"Page: {page.path}")
