"""A LightningDataModule of the user's, as a task."""

import math
from collections.abc import Iterator, Sequence, Sized
from dataclasses import dataclass, field, replace
from itertools import chain, count, islice
from typing import Any, cast

import torch
from lightning.pytorch import LightningDataModule, Trainer
from lightning.pytorch.trainer.states import RunningStage
from lightning.pytorch.utilities.data import sized_len
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor
from torch.utils.data import DistributedSampler

from permlab.data import DataSettings, Splits
from permlab.data.row_ids import RowIds, ids_of_batches
from permlab.errors import SettingError
from permlab.seeds import derive_seed, keeping_random_state, seed_all
from permlab.spec import UNSCORED, Batch, Spec

_STAGES = {"train": RunningStage.TRAINING, "val": RunningStage.VALIDATING, "test": RunningStage.TESTING}
_FEWEST_BATCHES_SEEN = 1000  # of a loader that has no length, and may have no end
_NO_CEILING = (
    "There is no ceiling, since a DataModule does not say which axis holds a row's elements. The audit and the "
    "shuffled score take it to be the second. To confirm that, write `_spec_: {}` in its YAML."
)


def as_batch(parts: Sequence[Any]) -> Batch:
    """From (inputs, target) or (inputs, valid, target)."""
    if isinstance(parts, Batch):
        return parts
    is_listed = isinstance(parts, list | tuple) and len(parts) in (2, 3)
    if not (is_listed and all(isinstance(part, Tensor) for part in parts) and parts[0].ndim > 1):
        found = (
            [tuple(each.shape) if isinstance(each, Tensor) else type(each).__name__ for each in parts]
            if is_listed
            else None
        )
        raise SettingError(
            "task: each loader must be one, whose batches are the tensors (inputs, target) or (inputs, valid, target), "
            f"with inputs of the shape (rows, length, ...). This gives {found or f'a {type(parts).__name__}'}."
        )
    inputs, *given, target = parts
    valid = given[0].bool() if given else torch.ones(inputs.shape[:2], dtype=torch.bool, device=inputs.device)
    if valid.shape != inputs.shape[:2]:
        raise SettingError(
            f"task: `valid` has the shape {tuple(valid.shape)}. Make it (rows, length), here "
            f"{tuple(inputs.shape[:2])}, and true for real elements."
        )
    is_column = target.shape[1:] == (1,) and inputs.shape[1] > 1
    target = target[:, 0] if is_column else target
    inputs, target = (part if part.is_floating_point() else part.long() for part in (inputs, target))
    return Batch(inputs, valid, target)


def own_rows(loader: Any) -> float:
    """How many rows count. A DistributedSampler repeats some at the end, so that all processes get as many."""
    sampler: Any = getattr(getattr(loader, "batch_sampler", None), "sampler", None)
    if not isinstance(sampler, DistributedSampler):
        return math.inf
    return len(range(sampler.rank, len(cast(Sized, sampler.dataset)), sampler.num_replicas))


@dataclass
class DataModuleTask:
    """`stated` holds fields of the Spec. The others are read off the module's `spec`, or else off its batches."""

    module: LightningDataModule
    stated: dict[str, Any] | None = None
    _loaders: dict[str, Any] = field(default_factory=dict)

    def splits(self, settings: DataSettings) -> Splits:
        self._set_up(settings)
        validation, test = (list(self._batches(stage)) for stage in ("val", "test"))
        most = sized_len(self._loaders["train"]) or max(settings.steps, _FEWEST_BATCHES_SEEN)
        seen = [_Extent.of(batch) for batch in islice(self._batches("train"), most)]
        for stage, batches in zip(_STAGES, (seen, validation, test), strict=True):
            if not batches:
                raise SettingError(f"task: its {stage}_dataloader gives no batches.")
        own = getattr(self.module, "spec", None)
        by_side = [seen, list(map(_Extent.of, validation)), list(map(_Extent.of, test))]
        extents = list(chain(*by_side))
        try:
            spec = replace(own if isinstance(own, Spec) else _spec_of(test[0], extents), **self.stated or {})
        except TypeError as error:
            raise SettingError(f"task._spec_ must map fields of permlab.Spec to their values ({error}).") from error
        _check_targets(spec, extents, is_stated=isinstance(own, Spec) or "regression" in (self.stated or {}))
        is_confirmed = isinstance(own, Spec) or self.stated is not None
        return Splits(
            spec=spec,
            train=lambda step: self._stream(settings, step),
            train_rows=sum(len(each.rows) for each in seen),
            validation=validation,
            test=test,
            details={"batch_size": len(seen[0].rows), "element_shape": list(test[0].inputs.shape[2:])},
            row_ids=[RowIds.joined([each.rows for each in side]) for side in by_side],
            notes=[_describe(type(self.module).__name__, spec)],
            no_ceiling=None if is_confirmed else _NO_CEILING,
        )

    def _set_up(self, settings: DataSettings) -> None:
        if lacking := [stage for stage in _STAGES if not is_overridden(f"{stage}_dataloader", self.module)]:
            raise SettingError(f"task: {type(self.module).__name__} needs a {lacking[0]}_dataloader.")
        # The run's own Trainer needs the spec. This one is for hooks that ask which stage it is.
        self.module.trainer = Trainer(accelerator="cpu", devices=1, max_steps=settings.steps, barebones=True)
        self.module.prepare_data()
        for name, stages in (("fit", ("train", "val")), ("test", ("test",))):
            seed_all(derive_seed(settings.seed, "setup"))  # so that a random split is the same each time
            self.module.setup(name)
            self._loaders |= {stage: getattr(self.module, f"{stage}_dataloader")() for stage in stages}

    def _batches(self, stage: str) -> Iterator[Batch]:
        module: Any = self.module
        for parts in self._loaders[stage]:
            module.trainer.state.stage = _STAGES[stage]
            parts = module.transfer_batch_to_device(module.on_before_batch_transfer(parts, 0), torch.device("cpu"), 0)
            yield as_batch(module.on_after_batch_transfer(parts, 0))

    def _stream(self, settings: DataSettings, step: int) -> Iterator[Batch]:
        """Pass after pass, each shuffled by a seed of its own, so that a stopped run can go on from `step`."""
        per_pass = sized_len(self._loaders["train"])
        first, to_skip = divmod(step, per_pass) if per_pass else (0, step)
        for number in count(first):
            with keeping_random_state():
                seed_all(derive_seed(settings.order_seed, "order", number))
                batches = self._batches("train")
                to_skip -= sum(1 for _ in islice(batches, to_skip))
                started = list(islice(batches, 1))
            yield from chain(started, batches)


@dataclass(frozen=True)
class _Extent:
    """What the Spec needs to know of a batch."""

    rows: RowIds
    length: int
    ids: Tensor  # the highest in each field, padding included, since a model may look that up too
    classes: int
    is_real: bool  # these two are of the targets
    is_zero_or_one: bool

    @classmethod
    def of(cls, batch: Batch) -> "_Extent":
        if not batch.valid.any(1).all():
            raise SettingError("task: `valid` is false for a whole row. Make it true for real elements.")
        classes = 0 if batch.target.is_floating_point() else batch.masked().target
        if isinstance(classes, Tensor) and (classes[classes != UNSCORED] < 0).any():
            raise SettingError(
                "task: a target is negative. Number classes from 0, mark unscored elements with -100, or give floats."
            )
        highest = batch.inputs.flatten(0, 1).amax(0)
        rows = ids_of_batches([batch])
        count, is_zero_or_one = (
            int(torch.as_tensor(classes).max()) + 1,
            bool((batch.target * (batch.target - 1) == 0).all()),
        )
        return cls(rows, batch.valid.shape[1], highest, count, batch.target.is_floating_point(), is_zero_or_one)


def _spec_of(batch: Batch, extents: list[_Extent]) -> Spec:
    """Nothing is standardised: the model gets what the loader gives."""
    shape: dict[str, Any]
    if batch.inputs.is_floating_point():
        shape = {"features": batch.inputs[0, 0].numel()}
    else:
        sizes = (1 + torch.stack([each.ids for each in extents]).amax(0)).flatten().tolist()
        shape = {"fields": tuple(sizes)} if batch.inputs.ndim > 2 else {"vocab_size": sizes[0]}
    is_amount = batch.target.is_floating_point()
    if is_amount and batch.target.ndim > 1:
        raise SettingError("task: a row has several floats as its target. Give one amount, or classes as integers.")
    return Spec(
        outputs=max(each.classes for each in extents),
        max_length=max(each.length for each in extents),
        regression=is_amount,
        per_element=batch.target.ndim > 1,
        **shape,
    )


def _check_targets(spec: Spec, extents: list[_Extent], is_stated: bool) -> None:
    as_classes = "Give classes as integers, with .long(), and the model an output for each."
    if not is_stated and spec.regression and all(each.is_zero_or_one for each in extents):
        raise SettingError(
            f"task: its targets are the floats 0 and 1. {as_classes} Or write `_spec_: {{regression: true}}`."
        )
    if not spec.regression and extents[0].is_real:
        raise SettingError(f"task: its targets are floats. {as_classes}")
    if not spec.regression and (classes := max(each.classes for each in extents)) > spec.outputs:
        raise SettingError(f"task: its targets go up to {classes - 1}, so its spec needs {classes} outputs or more.")


def _describe(name: str, spec: Spec) -> str:
    elements = f"ids below {spec.vocab_size:,}" if spec.vocab_size else f"{spec.features or len(spec.fields or ())} "
    elements += "floats each" if spec.features else "ids each" if spec.fields else ""
    targets = "an amount" if spec.regression else f"one of {spec.outputs:,} classes"
    each = "element" if spec.per_element else "row"
    return f"{name} gives rows of up to {spec.max_length:,} elements ({elements}), and {targets} for each {each}."
