"""The page of `permlab demo`."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from permlab.report.drawing import COLOURS, WIDTH, data_url, styled
from permlab.report.pages import render


def demo_page(numbers: dict[str, Any]) -> str:
    with styled():
        return render(
            "demo.html",
            residual_figure=_residuals(numbers["residuals"]),
            weight_figures={name: _weights(matrices) for name, matrices in numbers["weights"].items()},
            sentence_figure=_sentences(numbers["sentences"], numbers["pooled"]),
            **numbers,
        )


def _residuals(residuals: dict[str, float]) -> str:
    figure = Figure((WIDTH, 1.9), layout="constrained")
    axes = figure.add_subplot()
    bars = axes.barh(list(residuals), list(residuals.values()), 0.6, color=COLOURS[: len(residuals)], log=True)
    axes.bar_label(bars, [f"{value:.4g}" for value in residuals.values()], padding=4)
    axes.set(xlim=(1e-17, 1e2), xlabel="‖f(PX) − P f(X)‖, on a log axis")
    axes.xaxis.set_major_formatter("{x:.0e}")
    axes.invert_yaxis()
    return data_url(figure)


def _weights(matrices: list[np.ndarray]) -> str:
    figure = Figure((WIDTH, 3.2), layout="constrained")
    for axes, matrix, title in zip(figure.subplots(1, 3), matrices, ("A", "A(PX)", "P A Pᵀ"), strict=True):
        image = axes.pcolormesh(matrix, cmap="Blues", vmin=0, vmax=np.max(matrices))
        axes.set(title=title, xlabel="key", ylabel="query", aspect="equal", xticks=[], yticks=[], ylim=(len(matrix), 0))
    figure.colorbar(image, ax=figure.axes, shrink=0.8, label="attention weight")
    return data_url(figure)


def _sentences(sentences: list[str], pooled: dict[str, np.ndarray]) -> str:
    figure = Figure((WIDTH, 2.8), layout="constrained")
    for axes, (title, vectors) in zip(figure.subplots(1, 2, sharey=True), pooled.items(), strict=True):
        axes.plot(vectors[0], "o", color=COLOURS[0], markersize=9, fillstyle="none", label=sentences[0])
        axes.plot(vectors[1], ".", color=COLOURS[1], label=sentences[1])
        axes.set(title=title, xlabel="column of the pooled vector", xticks=range(0, len(vectors[0]), 3))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2, columnspacing=4)
    return data_url(figure)
