"""`permlab.audit`, and the checks of a known group that a training run adds to it."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor, nn

from permlab.errors import SettingError, describe
from permlab.settings import Limit
from permlab.symmetry.adapters import Adapter, adapter_for, call, read
from permlab.symmetry.audit.audited_model import AuditedModel
from permlab.symmetry.audit.examination import Examination
from permlab.symmetry.audit.example import Example
from permlab.symmetry.audit.report import AuditReport
from permlab.symmetry.audit.tester import USUAL_CASES, OrderTester
from permlab.symmetry.budget import Budget
from permlab.symmetry.groups import Group
from permlab.symmetry.guard import Sandbox
from permlab.symmetry.inputs.elements import AxesOption, Options, Reorder

AS_GIVEN = Options(pad=None, separators=())  # for a run's own rows, where padding and separators need no inferring

_MIN_ROWS_TO_SUSPECT_PADDING = 12  # fewer random rows often end alike by coincidence
_MIN_CASES = 3
_MAX_POSITION_PAIRS = 2**19  # in all cases of a check, since attention costs the square of the length


def audit(
    model: Any,
    example: Any,
    *,
    kind: str | None = None,
    seed: int = 0,
    axes: AxesOption = None,
    field: Any = None,
    fixed: Sequence[int] | None = None,
    mask: Any = None,
    pad: Any = "auto",
    separators: Sequence[Any] | None = None,
    tokens: str = "words",
    reorder: Reorder | None = None,
    length: int | None = None,
    grid: Sequence[int] | None = None,
    seconds: float | None = None,
    max_calls: int | None = None,
    progress: bool = True,
) -> AuditReport:
    """Find the reorderings of a model's input that do not change its output.

    The model and the random state are left as they were.

    Args:
        model: A module, a function, a scikit-learn estimator, a Hugging Face pipeline or an `Adapter`.
        example: A (batch, length, ...) tensor or array, a dict of keyword inputs, a graph, or a list of rows that
            are texts, lists or dicts. For tensors, the audit also draws random rows from their range of values.
        kind: Whether the outputs should stay the same ("invariant") or follow the elements ("equivariant"). By
            default that is measured.
        seed: The seed of the random rows and reorderings.
        axes: The axis or axes that move together, or a dict of them by input name. Other inputs do not move.
        field: For rows that are dicts, the key whose elements move.
        fixed: Positions that stay in place. They are counted without special tokens and padding.
        mask: The name of the input that marks padding, an array that is true at real elements, or False for no mask.
        pad: The value that pads the rows' ends, or None if the rows are not padded.
        separators: Words or ids that stay in place. No element moves past one.
        tokens: Whether a text's "words" or "chars" move.
        reorder: A function of the example and a permutation that returns the reordered example. `permlab.reorder`
            has such functions for patches, spans and graphs.
        length: The number of elements that your own `reorder` function moves.
        grid: The shape of the grid on which the elements lie, if they do. Its mirrors, turns and shifts are tried too.
        seconds: A time limit. The report says what it left untried.
        max_calls: A limit on the number of calls of the model.
        progress: Whether to show progress on a terminal.

    Returns:
        An `AuditReport`, whose `group` holds the reorderings that change nothing.

    Example:
        >>> permlab.audit(lambda x: x.diff().abs().sum(1), torch.randn(2, 9)).group.name
        'reversal'
    """
    if kind not in (None, "invariant", "equivariant"):
        raise SettingError(f'kind={kind!r} is not allowed: use "invariant" or "equivariant", or leave it out.')
    if isinstance(seed, np.integer):
        seed = int(seed)
    if isinstance(example, np.ndarray) and example.dtype.kind in "OU" and reorder is None:
        example = example.tolist()
    options = Options(axes, mask, pad, tokens, separators, reorder, length, field)
    with Budget(seconds, max_calls, "Auditing" if progress else None) as budget:
        return audit_within(budget, model, example, kind, options, fixed, seed, grid)


def audit_within(
    budget: Budget,
    model: Any,
    example: Any,
    kind: str | None,
    options: Options,
    fixed: Sequence[int] | None = None,
    seed: int = 0,
    grid: Sequence[int] | None = None,
) -> AuditReport:
    """Run `audit` under a budget that the caller has made, and can read afterwards."""
    adapter = adapter_for(model)
    if kind is None and adapter.gives in ("amounts", "scores", "choices"):
        kind = "invariant"
    with _sandbox(adapter, budget) as sandbox:
        elements = read(adapter, example, options, fixed, has_rows=False)
        if elements.question and len(elements.parts) >= _MIN_ROWS_TO_SUSPECT_PADDING:
            raise SettingError(elements.question)
        example = Example(elements)
        if grid is not None:
            Limit(whole=(1, 2**16), count=(1, 4)).check("grid", grid)
            size = np.prod(grid)
            if size != example.length:
                raise SettingError(f"grid={grid} has {size} positions, but the audit reorders {example.description}.")
        return Examination(sandbox, adapter, example, kind, seed, grid or ()).run()


def holds(model: nn.Module, example: Any, group: Group, kind: str = "invariant") -> bool:
    """Return True if `model` is blind to random members of `group`."""
    is_blind, _ = _try_members(model, example, group, kind)
    return is_blind


def holds_untrained(model: nn.Module, example: Any, group: Group, kind: str = "invariant") -> bool | None:
    """Return True if `model` is also blind to `group` with new random weights, and None if that cannot be told."""
    for seed in (1, 2):
        generator = Generator().manual_seed(seed)
        new_weights: dict[Tensor, Tensor] = {}
        for weight in model.parameters():
            std = weight.shape[1:].numel() ** -0.5
            new_weights[weight] = (std * torch.randn(weight.shape, generator=generator)).to(weight)
        is_blind, tester = _try_members(model, example, group, kind, seed, new_weights)
        if tester.counterexample:
            return False
        if not is_blind or tester.noise.is_constant or tester.noise.too_coarse:
            return None
    return True


def _try_members(
    model: nn.Module,
    example: Any,
    group: Group,
    kind: str,
    seed: int = 0,
    weights: Mapping[Tensor, Tensor] | None = None,
) -> tuple[bool, OrderTester]:
    """Return whether random members of `group` change nothing, and the tester that measured it."""
    adapter = adapter_for(model)
    cases = max(_MIN_CASES, min(USUAL_CASES, _MAX_POSITION_PAIRS // group.length**2))
    with _sandbox(adapter, Budget(), weights) as sandbox:
        elements = adapter.elements(example, AS_GIVEN)
        audited = AuditedModel(sandbox, Example(elements), seed, saves_calls=cases < USUAL_CASES)
        tester = OrderTester(audited, kind, seed)
        return tester.confirm(group, cases) is not None, tester


@contextmanager
def _sandbox(adapter: Adapter, budget: Budget, weights: Mapping[Tensor, Tensor] | None = None) -> Iterator[Sandbox]:
    """Guard the model, hide its warnings, and explain an error that it raises on the audit's own rows."""
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Sandbox(partial(call, adapter), weights, budget, adapter.modules) as sandbox,
        ):
            yield sandbox
    except SettingError:
        raise
    except Exception as error:
        raise SettingError(
            f"The model failed on rows that the audit made from the example ({describe(error)}). These are reordered, "
            "and tensors also get random values from the example's range. Pass a function that takes any such rows "
            "and returns outputs of the same shape for all, or keep positions in place with fixed=."
        ) from error
