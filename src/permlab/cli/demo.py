"""`permlab demo`: check permutation equivariance numerically on permlab's own attention layer, and explain it."""

import itertools
from argparse import Namespace
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from permlab.cli.options import default_page, output_file
from permlab.nn import Alibi, Attention, Context, PositionalEncoding, Rope, Sinusoidal, causal_mask, full_mask
from permlab.nn.masks import Mask
from permlab.report.pages import render
from permlab.report.table import Table

_LENGTH = 8
_WIDTH = 16
_SENTENCES = ["私 は 犬 を 見 た", "犬 は 私 を 見 た"]
_WORDS = _SENTENCES[0].split()
_GLOSSES = ["I", "(topic)", "dog", "(object)", "see", "(past)"]
_SCALE = 100_000  # to keep the page small, pooled vectors are multiplied by this and rounded
_NO_PE = "no PE"


class _Variant(NamedTuple):
    explanation: str
    pe: PositionalEncoding
    mask: Mask = full_mask


class _SteepAlibi(Alibi):
    """ALiBi's first head of eight. With only one head its slope would be 1/256, too gentle to show over six words."""

    def encode_scores(self, scores: Tensor, query: Tensor, context: Context) -> Tensor:
        return super().encode_scores(scores.expand(-1, 8, -1, -1), query, context)[:, :1]


_VARIANTS = {
    _NO_PE: _Variant("With no positional encoding (PE), the weights simply move with the words.", PositionalEncoding()),
    "sinusoidal PE": _Variant("Each position has a vector of sine waves, which is added to its word.", Sinusoidal()),
    "RoPE": _Variant("RoPE rotates each word's vectors by an angle that grows with its position.", Rope(_WIDTH, 1)),
    "ALiBi": _Variant(
        "ALiBi lowers the weight of distant words. Reversing keeps all distances: try it, and watch the pooled vector.",
        _SteepAlibi(),
    ),
    "causal mask, no PE": _Variant(
        "There is no PE, but each word may look only at itself and the words before it.",
        PositionalEncoding(),
        causal_mask,
    ),
}


def run(options: Namespace) -> None:
    page = output_file(options.output or default_page("demo"))
    numbers = demo_numbers()
    residuals = numbers["residuals"]
    rows = [
        {
            "attention with": name,
            "|f(PX) - P f(X)|": _rounded(residuals[name]),
            "max |A(PX) - P A(X) P^T|": _rounded(numbers["weight_gaps"][name]),
            "gap between sentences": _rounded(numbers["sentence_gaps"][name]),
        }
        for name in _VARIANTS
    ]
    print(Table(rows, []))
    print(
        "\nf is the layer's output, A its attention weights, and P a reordering of its input X.\n"
        "The last column is the distance between the pooled vectors of two sentences with the same words.\n"
        f"|f(X)| is {numbers['norm']:.3f}, so 1e-14 or less is rounding."
    )
    page.write(render("demo.html", matrices=_matrices, positions=range(_LENGTH), **numbers))
    print(f"Page: {page.path}")


def _rounded(value: float) -> str:
    return f"{value:.3f}" if value > 1e-3 else f"{value:.1e}"


@torch.no_grad()
def demo_numbers() -> dict[str, Any]:
    """Compute all that the page shows, for a random input X and its reordering PX, and for the two sentences."""
    rng = np.random.default_rng(42)
    layer = _random_layer(rng)
    rows = torch.tensor(rng.standard_normal((_LENGTH, _WIDTH)))
    order = rng.permutation(_LENGTH).tolist()
    both = torch.stack([rows, rows[order]])
    # Each word is one of the rows. The page looks up the layer's result for any order of the words.
    sentences = [tuple(map(_WORDS.index, sentence.split())) for sentence in _SENTENCES]
    word_orders = list(itertools.permutations(sentences[0]))

    outputs = {}
    weights = {}
    residuals = {}
    weight_gaps = {}
    sentence_gaps = {}
    lookup = {}
    for name, variant in _VARIANTS.items():
        outputs[name], (of_x, of_px) = _attend(layer, both, variant)
        output_of_x, output_of_px = outputs[name]
        residuals[name] = np.linalg.norm(output_of_px - output_of_x[order])
        reordered = of_x[order][:, order]
        weights[name] = [of_x, of_px, reordered]
        weight_gaps[name] = abs(of_px - reordered).max()

        word_outputs, word_weights = _attend(layer, rows[torch.tensor(word_orders)], variant)
        pooled = word_outputs.mean(1)
        first, second = (pooled[word_orders.index(sentence)] for sentence in sentences)
        sentence_gaps[name] = np.linalg.norm(first - second)
        lookup[name] = {
            "explanation": variant.explanation,
            "weights": _as_integers(100 * word_weights),
            "pooled": _as_integers(_SCALE * pooled),
        }

    queries = layer.query(both)
    keys = layer.key_value(both)[..., :_WIDTH]
    return {
        "rows": rows.numpy(),
        "permutation": order,
        "queries": queries.numpy(),
        "scores": (queries @ keys.mT * layer.scale).numpy(),
        "weights": weights,
        "outputs": outputs[_NO_PE],
        "encoding": Sinusoidal()(0 * both, torch.arange(_LENGTH)[None])[0].numpy(),
        "norm": np.linalg.norm(outputs[_NO_PE][0]),
        "residuals": residuals,
        "weight_gaps": weight_gaps,
        "sentences": _SENTENCES,
        "sentence_gaps": sentence_gaps,
        "live": {
            "words": _WORDS,
            "glosses": _GLOSSES,
            "starts": sentences,
            "orders": word_orders,
            "unit": _SCALE,
            "variants": lookup,
        },
    }


def _random_layer(rng: np.random.Generator) -> Attention:
    """Return one head with random queries, keys and values, no biases, and no output projection."""
    query, key, value = torch.tensor(rng.standard_normal((3, _WIDTH, _WIDTH)) / _WIDTH**0.5)
    layer = Attention(_WIDTH, heads=1).double()
    weights = {layer.query: query, layer.key_value: torch.cat([key, value], 1), layer.output: torch.eye(_WIDTH)}
    for linear, weight in weights.items():
        linear.weight.copy_(weight.T)
        linear.bias.zero_()
    return layer


def _attend(layer: Attention, inputs: Tensor, variant: _Variant) -> tuple[np.ndarray, np.ndarray]:
    """Return the layer's outputs (B, N, D) and its attention weights (B, N, N)."""
    positions = torch.arange(inputs.shape[1])[None]
    allowed = variant.mask(positions[:, :, None], positions[:, None, :])[:, None]
    output, weights = layer(variant.pe(inputs, positions), Context(positions, allowed), variant.pe)
    return output.numpy(), weights[:, 0].numpy()


def _as_integers(values: np.ndarray) -> list[Any]:
    """Round each entry along the first axis to a flat list of integers."""
    return values.round().astype(int).reshape(len(values), -1).tolist()


def _matrices(*matrices: tuple[str, np.ndarray, Sequence[int], Sequence[int] | None]) -> list[tuple[Any, ...]]:
    """Add to each (title, values, row numbers, column numbers) the opacity of its squares, all on one scale."""
    largest = max(abs(matrix[1]).max() for matrix in matrices)
    return [(*matrix, abs(matrix[1]) / largest) for matrix in matrices]
