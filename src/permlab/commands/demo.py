"""`permlab demo`: the numeric check of permutation equivariance, through permlab's own attention layer."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from permlab.nn import Attention, Context, PositionalEncoding, Sinusoidal, causal_mask, full_mask
from permlab.report.demo_page import demo_page
from permlab.runs.atomic import write_text

_LENGTH, _WIDTH = 8, 16
_SENTENCES = ["私 は 犬 を 見 た", "犬 は 私 を 見 た"]
_VARIANTS = {
    "no PE": (PositionalEncoding(), full_mask),
    "sinusoidal PE": (Sinusoidal(), full_mask),
    "causal mask, no PE": (PositionalEncoding(), causal_mask),
}


@torch.no_grad()
def demo_numbers() -> dict[str, Any]:
    source = np.random.default_rng(42)
    query, key, value = (torch.tensor(source.standard_normal((_WIDTH, _WIDTH)) / _WIDTH**0.5) for _ in range(3))
    rows = torch.tensor(source.standard_normal((_LENGTH, _WIDTH)))
    order = source.permutation(_LENGTH).tolist()
    layer = Attention(_WIDTH, heads=1).double()
    for linear, weight in (
        (layer.query, query),
        (layer.key_value, torch.cat([key, value], 1)),
        (layer.output, torch.eye(_WIDTH)),
    ):
        linear.weight.copy_(weight.T)
        linear.bias.zero_()

    def attend(inputs: Tensor, variant: str) -> tuple[np.ndarray, np.ndarray]:
        pe, mask = _VARIANTS[variant]
        positions = torch.arange(len(inputs))[None]
        allowed = mask(positions[:, :, None], positions[:, None, :])[:, None]
        output, weights = layer(pe(inputs[None], positions), Context(positions, allowed))
        return output[0].numpy(), weights[0, 0].numpy()

    residuals, weights = {}, {}
    for variant in _VARIANTS:
        (output, before), (reordered, after) = attend(rows, variant), attend(rows[order], variant)
        residuals[variant] = float(np.linalg.norm(reordered - output[order]))
        weights[variant] = [before, after, before[order][:, order]]
    words = _SENTENCES[0].split()  # each word is one of the rows
    embedded = [rows[[words.index(word) for word in sentence.split()]] for sentence in _SENTENCES]
    pooled = {
        variant: np.stack([attend(each, variant)[0].mean(0) for each in embedded]) for variant in list(_VARIANTS)[:2]
    }
    return {
        "norm": float(np.linalg.norm(attend(rows, "no PE")[0])),
        "permutation": order,
        "residuals": residuals,
        "weights": weights,
        "weight_gaps": {variant: float(np.abs(after - moved).max()) for variant, (_, after, moved) in weights.items()},
        "sentences": _SENTENCES,
        "pooled": pooled,
        "sentence_gaps": {
            variant: float(np.linalg.norm(first - second)) for variant, (first, second) in pooled.items()
        },
    }


def demo(output: Path) -> None:
    numbers = demo_numbers()
    lines = {"|f(X)|": numbers["norm"]}
    lines |= {f"|f(PX) - P f(X)|, {variant}": value for variant, value in numbers["residuals"].items()}
    lines["largest entry of A(PX) - P A P^T, no PE"] = numbers["weight_gaps"]["no PE"]
    lines |= {
        f"gap between two pooled sentences, {variant}": value for variant, value in numbers["sentence_gaps"].items()
    }
    for name, value in lines.items():
        print(f"{name:<50}{value:.3f}" if value > 1e-3 else f"{name:<50}{value:.1e}")
    output.parent.mkdir(parents=True, exist_ok=True)
    write_text(output, demo_page(numbers))
    print(f"Page: {output}")
