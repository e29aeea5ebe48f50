"""How often each answer wins, over the orders of a row of items."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from permlab.symmetry.audit.item_examples import Opaque
from permlab.symmetry.audit.tester import OrderTester

_MOST_ORDERS, _MOST_ROWS = 120, 8


def wins_by_row(tester: OrderTester, classes: Sequence[Any] | None) -> Iterator[tuple[dict[str, float], int]]:
    """For each of the first rows: each answer's share, and of how many orders. Nothing if the model makes no choice.

    The answer is a text, a whole number, the first of a ranking, or the item or class with the highest score.
    """
    audited, example = tester.audited, tester.audited.example
    if not isinstance(example, Opaque) or not example.items:
        return
    axes, output = audited.axes[0], audited.call(audited.rows([0]))[0]
    are_scores = output.is_floating_point() and bool(axes.sequence) and output.numel() == example.width
    classes = classes if classes and output.numel() - len(classes) in (0, 1) else None  # with its choice, or without
    is_ranking = axes.holds_indices or example.is_text(output)
    if not (are_scores or classes) and (
        output.is_floating_point() or axes.sequence or (output.numel() > 1 and not is_ranking)
    ):
        return
    is_whole = tester.full_group.order <= _MOST_ORDERS
    orders = tester.full_group.within_blocks() if is_whole else tester.shuffles(_MOST_ORDERS)
    for row, items in enumerate(example.items[:_MOST_ROWS]):
        counts = Counter[str]()
        for order in orders:
            tester.changes([order], torch.tensor([row]))
            rows = audited.rows_of(torch.tensor([row]), torch.tensor([order]))
            values = audited.call(rows)[0].flatten()
            if classes:
                answer = classes[int(values[-1] if len(values) > len(classes) else values.argmax())]
            elif are_scores or axes.holds_indices:
                answer = items[rows["order"][0, int(values.argmax() if are_scores else values[0])]]
            else:
                answer = list(example.texts)[int(values[0])] if example.is_text(values) else values[0].item()
            counts[str(answer)] += 1
        if counts.keys() <= set(map(str, items)) and (are_scores or is_ranking):
            counts.update(dict.fromkeys(map(str, items), 0))
        yield {answer: count / len(orders) for answer, count in counts.most_common()}, len(orders)
