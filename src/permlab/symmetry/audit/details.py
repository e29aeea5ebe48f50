"""Two details of the report: the submodule at which order comes in, and how often each answer wins."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from permlab.symmetry.audit.audited_model import AuditedModel
from permlab.symmetry.audit.example import tensors_in
from permlab.symmetry.audit.faults import differ_relatively
from permlab.symmetry.audit.tester import Counterexample, OrderTester

MAX_WIN_ORDERS = 120

_MAX_WIN_ROWS = 8
_MAX_TRACED_VALUES = 4096  # for each tensor

_Event = tuple[str, bool, list[Tensor]]  # a module's name, whether it is returning, and its inputs or outputs


def first_module_to_see_order(tester: OrderTester, counterexample: Counterexample) -> str | None:
    """Return the name of the innermost submodule that is running when a reordered input first gives other values.

    Values are compared as sorted lists, so their layout does not matter. If the model's own `forward` brings order
    in, this names the first submodule that gets the result.
    """
    permutation, case, residual = counterexample
    original = _trace(tester.audited, case, range(len(permutation)))
    reordered = _trace(tester.audited, case, permutation)
    noise = tester.noise
    tolerance = min(float((noise.min_real / noise.scale).nan_to_num(posinf=0).max()), residual / 8)
    running = [""]  # a stack of names. The model itself has the empty one
    for event, other in zip(original, reordered, strict=False):
        name, is_returning, values = event
        other_name, other_is_returning, other_values = other
        if (
            name != other_name
            or is_returning != other_is_returning
            or differ_relatively(values, other_values, tolerance)
        ):
            return running[-1] or name or None
        if is_returning:
            running.pop()
        else:
            running.append(name)
    return None


def _trace(audited: AuditedModel, case: int, order: Sequence[int]) -> list[_Event]:
    """Call the model on one reordered case, and record what goes into and comes out of each submodule."""
    module_names = audited.sandbox.module_names
    events = []

    def record(module: nn.Module, is_returning: bool, values: Any) -> None:
        if module in module_names:
            events.append((module_names[module], is_returning, list(map(_sorted_values, tensors_in(values, {})))))

    with (
        register_module_forward_pre_hook(lambda module, inputs: record(module, False, inputs)),
        register_module_forward_hook(lambda module, inputs, output: record(module, True, output)),
    ):
        audited.call(audited.rows_of(torch.tensor([case]), torch.tensor([order])), use_cache=False)
    return events


def _sorted_values(tensor: Tensor) -> Tensor:
    """Return the values in rising order. If there are many, neighbours are averaged to save memory."""
    if tensor.is_complex():
        tensor = tensor.abs()
    values = tensor.cpu().double().nan_to_num(0, 0, 0).flatten().sort().values
    if len(values) > _MAX_TRACED_VALUES:
        return nn.functional.adaptive_avg_pool1d(values[None], _MAX_TRACED_VALUES)
    return values


def win_shares(tester: OrderTester, classes: Sequence[Any] | None) -> Iterator[dict[str, float]]:
    """For each of the first rows of items, yield the share of its orders in which the model gives each answer.

    An answer is a text, an integer, the top of a ranking, or the item or class with the highest score. If the model's
    output is none of these, nothing is yielded.
    """
    audited = tester.audited
    example = tester.example
    if not example.items:
        return
    axes = audited.axes[0]
    output = audited.call(audited.rows([0]))[0]
    size = output.numel()
    is_float = output.is_floating_point()
    is_text = example.holds_texts(output)
    if classes and size - len(classes) not in (0, 1):  # a classifier may append its choice to the scores
        classes = None
    are_item_scores = is_float and axes.sequence and size == example.width
    may_name_items = axes.holds_positions or is_text
    is_choice = not (is_float or axes.sequence) and (size == 1 or may_name_items)
    if not (classes or are_item_scores or is_choice):
        return

    def answer_for(case: Tensor, order: tuple[int, ...]) -> Any:
        tester.measure([order], case)  # the search can use this too, since the model's answer is cached
        rows = audited.rows_of(case, torch.tensor([order]))
        values = audited.call(rows)[0].flatten()
        if classes:
            return classes[int(values[-1] if len(values) > len(classes) else values.argmax())]
        answer: Any = (values.argmax() if are_item_scores else values[0]).item()
        if are_item_scores or axes.holds_positions:
            return example.shown_items(rows)[answer]
        return list(example.text_ids)[answer] if example.holds_texts(values) else answer

    full_group = example.full_group
    if full_group.order <= MAX_WIN_ORDERS:
        orders = full_group.permutations_within_blocks()
    else:
        orders = tester.random_members(full_group, MAX_WIN_ORDERS)
    for case, items in zip(torch.arange(_MAX_WIN_ROWS).split(1), example.items.values(), strict=False):
        wins = Counter(str(answer_for(case, order)) for order in orders)
        no_wins = dict.fromkeys(map(str, items), 0)
        if (are_item_scores or may_name_items) and wins.keys() <= no_wins.keys():
            wins.update(no_wins)  # so that items that never win are listed
        yield {answer: count / len(orders) for answer, count in wins.most_common()}
