"""`permlab.audit`."""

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
from permlab.symmetry.adapters import Adapter, adapter_for, call
from permlab.symmetry.audit.audited_model import AuditedModel
from permlab.symmetry.audit.conclusion import conclude
from permlab.symmetry.audit.example import Example
from permlab.symmetry.audit.item_examples import example_of
from permlab.symmetry.audit.report import AuditReport
from permlab.symmetry.audit.steps import Examination
from permlab.symmetry.audit.tester import USUAL_CASES, Changes, OrderTester
from permlab.symmetry.budget import Budget
from permlab.symmetry.groups import Group
from permlab.symmetry.guard import Sandbox
from permlab.symmetry.inputs.elements import AxesOption, Options, Reorder
from permlab.symmetry.inputs.reading import read

AS_GIVEN = Options(pad=None, separators=())  # for a run's own rows, of which nothing need be guessed
_ROWS_THAT_SHOW_PADDING = 12  # fewer random rows often end alike by chance
_FEWEST_CASES, _PAIRS_TO_CHECK = 3, 2**19  # longer rows get fewer cases, since attention costs the length squared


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
    """Find the reorderings of its input that a model cannot see. The model and the random state are left as they were.

    Args:
        model: A module, a function, a scikit-learn estimator, a Hugging Face pipeline or an `Adapter`.
        example: A (batch, length, ...) tensor or array, a dict of keyword inputs, or a graph. Further rows are drawn
            from its range of values. Or a list of rows, each a text, a list or a dict, which are only reordered.
        kind: Whether the outputs should stay the same ("invariant") or follow the elements ("equivariant"). By
            default that is measured.
        seed: For the further rows and the random reorderings.
        axes: The axis or axes that move together, or a dict of those by input. Other inputs stay still.
        field: For rows that are dicts, the key whose elements move.
        fixed: Positions that stay, counted among those that would move.
        mask: The name of the input that marks padding, an array that is true at real elements, or False for none.
        pad: The value that pads the rows' ends, or None for none.
        separators: The words or ids that stay, and that no element crosses.
        tokens: Whether a text's "words" or "chars" move.
        reorder: A function of the example and a permutation that returns the reordered example. `permlab.reorder`
            has ready ones.
        length: The number of things that your own `reorder` moves.
        grid: The shape in which the elements lie. Its mirrors, turns and shifts are tried too.
        seconds: A time limit. The report says what it left untried.
        max_calls: The same, for calls of the model.
        progress: Whether to show progress on a terminal.

    Returns:
        An `AuditReport`, whose `group` holds the reorderings that change nothing.

    Example:
        >>> permlab.audit(lambda x: x.diff().abs().sum(1), torch.randn(2, 9)).group.name
        'reversal'
    """
    if kind not in (None, "invariant", "equivariant"):
        raise SettingError(f'kind={kind!r} is not allowed: use "invariant" or "equivariant", or leave it out.')
    seed = int(seed) if isinstance(seed, np.integer) else seed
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
    adapter = adapter_for(model)
    with _sandbox(adapter, budget) as sandbox:
        elements = read(adapter, example, options, fixed, has_rows=False)
        if elements.question and len(elements.parts) >= _ROWS_THAT_SHOW_PADDING:
            raise SettingError(elements.question)
        varied = example_of(elements)
        if grid is not None:
            Limit(whole=(1, 2**16), count=(1, 4)).check("grid", grid)
            if np.prod(grid) != len(varied.slots):
                raise SettingError(f"grid={grid} has {np.prod(grid)} positions, but what moves is {varied.moved}.")
        kind = kind or ("invariant" if adapter.gives in ("amounts", "scores", "choices") else None)
        examination = Examination(sandbox, adapter, varied, kind, seed, grid or ())
        examination.run()
        return conclude(examination)


def cases_to_check(length: int) -> int:
    return max(_FEWEST_CASES, min(USUAL_CASES, _PAIRS_TO_CHECK // length**2))


def holds(model: nn.Module, example: Any, group: Group, kind: str = "invariant") -> bool:
    """Whether `model` is blind to random members of `group`."""
    return bool(_try_members(model, example, group, kind, 0)[1].blind.all())


def holds_untrained(model: nn.Module, example: Any, group: Group, kind: str = "invariant") -> bool | None:
    """Whether `model` is still blind to `group` with every trainable weight drawn afresh, or None if it cannot tell."""
    for seed in (1, 2):
        generator, drawn = Generator().manual_seed(seed), dict[Tensor, Tensor]()
        for weight in model.parameters():
            spread = weight.shape[1:].numel() ** -0.5
            drawn[weight] = (spread * torch.randn(weight.shape, generator=generator)).to(weight)
        tester, changes = _try_members(model, example, group, kind, seed, drawn)
        if changes.seen.any():
            return False
        if tester.noise.constant or tester.noise.too_coarse or not changes.blind.all():
            return None
    return True


def _try_members(
    model: nn.Module, example: Any, group: Group, kind: str, seed: int, weights: Mapping[Tensor, Tensor] | None = None
) -> tuple[OrderTester, Changes]:
    adapter = adapter_for(model)
    cases = cases_to_check(group.length)
    with _sandbox(adapter, Budget(), weights) as sandbox:
        audited = AuditedModel(
            sandbox, Example(adapter.elements(example, AS_GIVEN)), seed, saves_calls=cases < USUAL_CASES
        )
        tester = OrderTester(audited, kind, seed)
        return tester, tester.within(group, cases)


@contextmanager
def _sandbox(adapter: Adapter, budget: Budget, weights: Mapping[Tensor, Tensor] | None = None) -> Iterator[Sandbox]:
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
            f"The model failed on rows like the example's ({describe(error)}). The audit reorders rows, and draws "
            "tensors from the example's range of values: pass a function that takes any such rows, and whose outputs "
            "keep their shape. fixed= keeps positions in place."
        ) from error
