"""A LightningDataModule of the user's, as a task.

Lightning cannot resume within an epoch, and a run validates by steps. So the module's training loader is read here as
one stream of batches that can be replayed from any step.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from lightning.pytorch import LightningDataModule, Trainer
from lightning.pytorch.trainer.states import RunningStage
from lightning.pytorch.utilities.data import sized_len
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor
from torch.utils.data import DataLoader, RandomSampler, SequentialSampler

from permlab.data import DataSettings, Splits
from permlab.data.row_ids import RowIds, ids_of_batches
from permlab.errors import SettingError
from permlab.seeds import derive_seed, keeping_random_state, seed_all
from permlab.spec import UNSCORED, Batch, Spec
from permlab.symmetry.inputs.elements import Options
from permlab.symmetry.inputs.padding import padding_in
from permlab.training.datamodule import BatchLayout, as_batch

_STAGES = {"train": RunningStage.TRAINING, "val": RunningStage.VALIDATING, "test": RunningStage.TESTING}
_FEWEST_BATCHES_SURVEYED = 1000  # of a loader that has no length, and may have no end
_MOST_PASSES_SURVEYED = 30  # of a loader whose sampler draws other rows each time
_NO_CEILING = (
    "There is no ceiling, since a DataModule does not say which axis holds a row's elements. The audit and the "
    "shuffled score take it to be the second. To confirm that, write `_spec_: {}` in its YAML."
)
_UNMARKED_PADDING = (
    "There is no audit and no shuffled score, since the rows seem to be padded and nothing marks the padding. Write "
    "`_batch_: {pad: 0}`, with its value, in the task's YAML. If they have none, write `_batch_: {pad: null}`."
)


@dataclass
class DataModuleTask:
    """`stated` holds fields of the Spec. The others are read off the module's `spec`, or else off its batches."""

    module: LightningDataModule
    stated: dict[str, Any] | None = None
    layout: BatchLayout = field(default_factory=BatchLayout)
    _loaders: dict[str, Any] = field(default_factory=dict)
    _unused_keys: set[str] = field(default_factory=set)

    def splits(self, settings: DataSettings) -> Splits:
        self._set_up(settings)
        validation = list(self._batches("val", self._loaders["val"]))
        test = list(self._batches("test", self._loaders["test"]))
        surveys = [list(map(_Survey.of, each)) for each in (self._surveyed_batches(settings), validation, test)]
        spec, is_confirmed = self._spec(test[0], list(itertools.chain(*surveys)))
        has_unmarked_padding = self.layout.pad == "auto" and _seem_padded(test)
        notes = [_describe(type(self.module).__name__, spec)]
        if self._unused_keys:
            notes.append(f"The model does not get these keys of a batch: {', '.join(sorted(self._unused_keys))}.")
        if has_unmarked_padding:
            notes.append(_UNMARKED_PADDING)
        first_pass = surveys[0][: sized_len(self._loaders["train"])]
        return Splits(
            spec=spec,
            train=lambda step: self._stream(settings, step),
            train_rows=sum(len(each.rows) for each in first_pass),
            validation=validation,
            test=test,
            details={"batch_size": len(first_pass[0].rows), "element_shape": list(test[0].inputs.shape[2:])},
            row_ids=[RowIds.joined([each.rows for each in side]) for side in surveys],
            notes=notes,
            no_ceiling=None if is_confirmed else _NO_CEILING,
            has_unmarked_padding=has_unmarked_padding,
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
            self._loaders |= {stage: self._new_loader(stage) for stage in stages}

    def _new_loader(self, stage: str) -> Any:
        loader = getattr(self.module, f"{stage}_dataloader")()
        members = list(loader.values()) if isinstance(loader, Mapping) else loader
        if not (isinstance(members, list | tuple) and any(isinstance(each, DataLoader) for each in members)):
            return loader
        if len(members) > 1:
            raise SettingError(
                f"task: its {stage}_dataloader gives {len(members)} loaders, and a run has one score for each split. "
                "Return one of them, or join their datasets with ConcatDataset."
            )
        return members[0]

    def _batches(self, stage: str, loader: Iterable[Any]) -> Iterator[Batch]:
        """The loader's batches, after the module's hooks for moving them."""
        module: Any = self.module
        parts = None
        for parts in loader:
            module.trainer.state.stage = _STAGES[stage]
            moved = module.transfer_batch_to_device(module.on_before_batch_transfer(parts, 0), torch.device("cpu"), 0)
            batch = module.on_after_batch_transfer(moved, 0)
            if isinstance(batch, Mapping):
                self._unused_keys |= set(map(str, batch)) - {self.layout.inputs, self.layout.valid, self.layout.target}
            yield as_batch(batch, self.layout)
        if parts is None:
            raise SettingError(f"task: its {stage}_dataloader gives no batches, or none when it is read again.")

    def _training_pass(self, seed: int, epoch: int) -> Iterator[Batch]:
        """Each batch is drawn with a seed of its own, so that it does not depend on what the model has drawn."""
        batches = self._batches("train", self._start_pass(epoch))
        for index in itertools.count():
            with keeping_random_state():
                seed_all(derive_seed(seed, "order", epoch, *([index] if index else [])))
                batch = next(batches, None)
            if batch is None:
                return
            yield batch

    def _start_pass(self, epoch: int) -> Iterator[Any]:
        loader = self._loaders["train"]
        if isinstance(loader, Iterator):  # a generator gives one pass only
            loader = self._new_loader("train")
        for sampler in _samplers_of(loader):
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)
        yield from loader

    def _stream(self, settings: DataSettings, step: int) -> Iterator[Batch]:
        """Pass after pass over the training loader, from the batch of that `step` on."""
        per_pass = sized_len(self._loaders["train"])
        first, to_skip = divmod(step, per_pass) if per_pass else (0, step)
        passes = (self._training_pass(settings.order_seed, epoch) for epoch in itertools.count(first))
        return itertools.islice(itertools.chain.from_iterable(passes), to_skip, None)

    def _surveyed_batches(self, settings: DataSettings) -> Iterator[Batch]:
        """Enough training batches to learn the spec, and which rows are trained on."""
        loader = self._loaders["train"]
        per_pass = sized_len(loader)
        if not per_pass:
            most = max(settings.steps, _FEWEST_BATCHES_SURVEYED)
            return itertools.islice(self._training_pass(settings.order_seed, 0), most)
        is_whole = any(_draws_each_row_once(sampler) for sampler in _samplers_of(loader))
        most = per_pass if is_whole else max(per_pass, min(settings.steps, _MOST_PASSES_SURVEYED * per_pass))
        return itertools.islice(self._stream(settings, 0), most)

    def _spec(self, batch: Batch, surveys: list["_Survey"]) -> tuple[Spec, bool]:
        """The spec, and whether the user has confirmed it."""
        own = getattr(self.module, "spec", None)
        has_own = isinstance(own, Spec)
        try:
            spec = replace(own if isinstance(own, Spec) else _spec_of(batch, surveys), **self.stated or {})
        except TypeError as error:
            raise SettingError(f"task._spec_ must map fields of permlab.Spec to their values ({error}).") from error
        _check_targets(spec, surveys, is_stated=has_own or "regression" in (self.stated or {}))
        return spec, has_own or self.stated is not None


def _samplers_of(loader: Any) -> list[Any]:
    """The loader's samplers, any of which may need `set_epoch`."""
    batch_sampler = getattr(loader, "batch_sampler", None)
    samplers = [getattr(batch_sampler, "sampler", None), batch_sampler]
    has_own_batch_sampler = batch_sampler is not None and loader.batch_size is None  # the other sampler is unused then
    return samplers if has_own_batch_sampler else [*samplers, getattr(loader, "sampler", None)]


def _draws_each_row_once(sampler: Any) -> bool:
    if type(sampler) is RandomSampler:
        return not sampler.replacement and len(sampler) == len(sampler.data_source)
    return type(sampler) is SequentialSampler


def _seem_padded(batches: list[Batch]) -> bool:
    """Return True if no row is marked as padded, and yet one value gathers at the ends of many."""
    if not all(batch.valid.all() for batch in batches):
        return False
    found = [padding_in(batch.inputs.numpy(), Options()) for batch in batches]
    looks_padded = [bool(each.held or each.question) for each in found]  # plainly, or perhaps
    return 2 * sum(looks_padded) >= len(found)


@dataclass(frozen=True)
class _Survey:
    """What the Spec needs to know of a batch."""

    rows: RowIds
    length: int
    highest_ids: Tensor  # in each field, padding included, since a model may look that up too
    classes: int
    has_float_targets: bool
    has_only_zeros_and_ones: bool  # as its targets

    @classmethod
    def of(cls, batch: Batch) -> "_Survey":
        if not batch.valid.any(1).all():
            raise SettingError("task: `valid` is false for a whole row. Make it true for real elements.")
        has_float_targets = batch.target.is_floating_point()
        classes = torch.zeros(1) if has_float_targets else batch.masked().target
        if (classes[classes != UNSCORED] < 0).any():
            raise SettingError(
                "task: a target is negative. Number classes from 0, mark unscored elements with -100, or give floats."
            )
        return cls(
            rows=ids_of_batches([batch]),
            length=batch.valid.shape[1],
            highest_ids=batch.inputs.flatten(0, 1).amax(0),
            classes=int(classes.max()) + 1,
            has_float_targets=has_float_targets,
            has_only_zeros_and_ones=bool((batch.target * (batch.target - 1) == 0).all()),
        )


def _spec_of(batch: Batch, surveys: list[_Survey]) -> Spec:
    """Nothing is standardised: the model gets what the loader gives."""
    shape: dict[str, Any]
    if batch.inputs.is_floating_point():
        shape = {"features": batch.inputs[0, 0].numel()}
    else:
        sizes = (1 + torch.stack([each.highest_ids for each in surveys]).amax(0)).flatten().tolist()
        shape = {"fields": tuple(sizes)} if batch.inputs.ndim > 2 else {"vocab_size": sizes[0]}
    is_regression = batch.target.is_floating_point()
    if is_regression and batch.target.ndim > 1:
        raise SettingError("task: a row has several floats as its target. Give one number, or classes as integers.")
    return Spec(
        outputs=max(each.classes for each in surveys),
        max_length=max(each.length for each in surveys),
        regression=is_regression,
        per_element=batch.target.ndim > 1,
        **shape,
    )


def _check_targets(spec: Spec, surveys: list[_Survey], is_stated: bool) -> None:
    as_classes = "Give classes as integers, with .long(), and the model an output for each."
    if not is_stated and spec.regression and all(each.has_only_zeros_and_ones for each in surveys):
        raise SettingError(
            f"task: its targets are the floats 0 and 1. {as_classes} Or write `_spec_: {{regression: true}}`."
        )
    if not spec.regression and surveys[0].has_float_targets:
        raise SettingError(f"task: its targets are floats. {as_classes}")
    classes = max(each.classes for each in surveys)
    if not spec.regression and classes > spec.outputs:
        raise SettingError(f"task: its targets go up to {classes - 1}, so its spec needs {classes} outputs or more.")


def _describe(name: str, spec: Spec) -> str:
    elements = f"ids below {spec.vocab_size:,}" if spec.vocab_size else f"{spec.features or len(spec.fields or ())} "
    elements += "floats each" if spec.features else "ids each" if spec.fields else ""
    targets = "a number" if spec.regression else f"one of {spec.outputs:,} classes"
    each = "element" if spec.per_element else "row"
    return f"{name} gives rows of up to {spec.max_length:,} elements ({elements}), and {targets} for each {each}."
