"""`permlab.audit`."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor, nn

from permlab.adapters.parts import AxesOption, Options, Reorder
from permlab.adapters.reading import PlainCall, read
from permlab.budget import Budget
from permlab.errors import SettingError, describe
from permlab.limits import Limit
from permlab.symmetry.audit_report import AuditReport
from permlab.symmetry.audit_steps import Examination
from permlab.symmetry.audited_model import Subject
from permlab.symmetry.conclusion import conclude
from permlab.symmetry.example import Example
from permlab.symmetry.groups import Group
from permlab.symmetry.item_examples import example_of
from permlab.symmetry.order_effects import USUAL_CASES, Changes, Meter
from permlab.symmetry.sandbox import Sandbox

AS_GIVEN = Options(pad=None, separators=())  # for a run's own rows, of which nothing need be guessed
_FEWEST_CASES, _PAIRS_TO_CHECK = 3, 2**19  # longer rows get fewer cases, since attention costs the length squared


def audit(
    model: Any,
    example: Any,
    *,
    kind: str | None = None,
    seed: int = 0,
    axes: AxesOption = None,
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
    """Measure which reorderings of its input `model` cannot see.

    `model` is a module, a function, an estimator, a pipeline or an `Adapter`. It is left as it was, and so is the
    random state. `example` is a (batch, length, ...) tensor or array, or a dict of keyword inputs; further rows are
    drawn from its range of values, using `seed`. Or it is a list of rows of any items, which are only reordered.

    - `kind`: whether outputs should stay the same ("invariant") or follow the inputs ("equivariant"); else measured.
    - `axes`: the axis or axes to reorder together, or a dict of those by input. Other inputs stay still.
    - `fixed`: positions that stay, counted among those that would move. The group is over the others.
    - `mask`, `pad`, `separators`, `tokens`: what pads, divides and moves, as for `shuffle_test`.
    - `reorder`: f(example, permutation) -> example, which moves `length` things. See `permlab.reorder`.
    - `grid`: the shape in which the elements lie, whose mirrors, turns and shifts are then tried too.
    - `seconds`, `max_calls`: a budget. The report says what it left untried.
    """
    if kind not in (None, "invariant", "equivariant"):
        raise SettingError(f'kind={kind!r} is not allowed: use "invariant" or "equivariant", or leave it out.')
    seed = int(seed) if isinstance(seed, np.integer) else seed
    if isinstance(example, np.ndarray) and example.dtype.kind in "OU" and reorder is None:
        example = example.tolist()
    options = Options(axes, mask, pad, tokens, separators, reorder, length)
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
    call = PlainCall(model, has_rows=False)
    with _sandbox(call, budget) as sandbox:
        varied = example_of(read(call, example, options, fixed, sandbox.call))
        if grid is not None:
            Limit(whole=(1, 2**16), count=(1, 4)).check("grid", grid)
            if np.prod(grid) != len(varied.slots):
                raise SettingError(f"grid={grid} has {np.prod(grid)} places, but what moves is {varied.moved}.")
        kind = kind or ("invariant" if call.adapter.gives in ("amounts", "scores", "choices") else None)
        examination = Examination(sandbox, call.adapter, varied, kind, seed, grid or ())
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
        meter, changes = _try_members(model, example, group, kind, seed, drawn)
        if changes.seen.any():
            return False
        if meter.noise.constant or meter.noise.too_coarse or not changes.blind.all():
            return None
    return True


def _try_members(
    model: nn.Module, example: Any, group: Group, kind: str, seed: int, weights: Mapping[Tensor, Tensor] | None = None
) -> tuple[Meter, Changes]:
    call, cases = PlainCall(model, has_rows=False), cases_to_check(group.length)
    with _sandbox(call, Budget(), weights) as sandbox:
        subject = Subject(sandbox, Example(call.adapter.elements(example, AS_GIVEN)), seed, frugal=cases < USUAL_CASES)
        meter = Meter(subject, kind, seed)
        return meter, meter.within(group, cases)


@contextmanager
def _sandbox(model: PlainCall, budget: Budget, weights: Mapping[Tensor, Tensor] | None = None) -> Iterator[Sandbox]:
    try:
        with warnings.catch_warnings(action="ignore"), Sandbox(model, weights, budget) as sandbox:
            yield sandbox
    except SettingError:
        raise
    except Exception as error:
        raise SettingError(
            f"The model failed on rows like the example's ({describe(error)}). The audit reorders rows, and draws "
            "tensors from the example's range of values: pass a function that takes any such rows, and whose outputs "
            "keep their shape. fixed= keeps positions in place."
        ) from error
