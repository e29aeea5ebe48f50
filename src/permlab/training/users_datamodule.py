"""Wrapping a user's LightningDataModule as a task.

A run validates and saves by steps, and Lightning cannot resume within an epoch. So the module's training loader is
read here as one stream of batches, which can be replayed from any step.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from lightning.pytorch import Trainer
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
_MIN_BATCHES_SCANNED = 1000  # of a loader that has no length, and may never end
_MAX_EPOCHS_SCANNED = 30  # of a loader whose sampler draws other rows in each epoch
_NO_CEILING = (
    "There is no ceiling, since a DataModule does not say which axis holds a row's elements. The audit and the "
    "shuffled score assume the second axis. To confirm that, write `_spec_: {}` in the task's YAML."
)
_UNMARKED_PADDING = (
    "There is no audit and no shuffled score, since the rows look padded and no mask marks the padding. Give the "
    "padding value in the task's YAML, as in `_batch_: {pad: 0}`, or write `_batch_: {pad: null}` if there is none."
)


class DataModuleTask:
    """A task whose rows come from a LightningDataModule.

    Args:
        module: The user's DataModule.
        spec_overrides: The `_spec_` entry of the task's YAML. The Spec's other fields come from the module's `spec`
            attribute if it has one, and are otherwise inferred from its batches.
        layout: The `_batch_` entry of the task's YAML.
    """

    def __init__(self, module: Any, spec_overrides: dict[str, Any] | None, layout: BatchLayout) -> None:
        self.module = module
        self._spec_overrides = spec_overrides
        self._layout = layout
        self._loaders: dict[str, Any] = {}
        self._unused_keys: set[str] = set()

    def splits(self, settings: DataSettings) -> Splits:
        self._set_up(settings)
        validation = list(self._batches("val", self._loaders["val"]))
        test = list(self._batches("test", self._loaders["test"]))
        training = self._training_sample(settings)
        summaries = [list(map(_summarise, batches)) for batches in (training, validation, test)]
        spec, is_confirmed = self._spec(test[0], list(itertools.chain(*summaries)))

        notes = [_describe(type(self.module).__name__, spec)]
        if self._unused_keys:
            notes.append(f"The model does not get these keys of a batch: {', '.join(sorted(self._unused_keys))}.")
        has_unmarked_padding = self._layout.pad == "auto" and _looks_padded(test)
        if has_unmarked_padding:
            notes.append(_UNMARKED_PADDING)

        batch_sizes = [len(summary.row_ids) for summary in summaries[0][: sized_len(self._loaders["train"])]]
        return Splits(
            spec=spec,
            train=lambda step: self._training_stream(settings, step),
            train_rows=sum(batch_sizes),
            validation=validation,
            test=test,
            details={"batch_size": batch_sizes[0], "element_shape": list(test[0].inputs.shape[2:])},
            row_ids=[RowIds.joined([summary.row_ids for summary in split]) for split in summaries],
            notes=notes,
            no_ceiling=None if is_confirmed else _NO_CEILING,
            has_unmarked_padding=has_unmarked_padding,
        )

    def _set_up(self, settings: DataSettings) -> None:
        module = self.module
        for split in _STAGES:
            if not is_overridden(f"{split}_dataloader", module):
                raise SettingError(f"task: {type(module).__name__} needs a {split}_dataloader.")
        # The run's Trainer cannot be built before the spec is known. This one serves hooks that ask for the stage.
        module.trainer = Trainer(accelerator="cpu", devices=1, max_steps=settings.steps, barebones=True)
        module.prepare_data()
        for stage, splits in {"fit": ("train", "val"), "test": ("test",)}.items():
            seed_all(derive_seed(settings.seed, "setup"))  # so that a random split is the same in both stages
            module.setup(stage)
            for split in splits:
                self._loaders[split] = self._new_loader(split)

    def _new_loader(self, split: str) -> Any:
        """Return the module's loader for a split, unwrapped if it comes in a list or a dict of one."""
        loader = getattr(self.module, f"{split}_dataloader")()
        members = list(loader.values()) if isinstance(loader, Mapping) else loader
        is_collection = isinstance(members, list | tuple) and any(isinstance(item, DataLoader) for item in members)
        if not is_collection:
            return loader
        if len(members) > 1:
            raise SettingError(
                f"task: its {split}_dataloader gives {len(members)} loaders, but a run takes one for each split. "
                "Return one of them, or join their datasets with ConcatDataset."
            )
        return members[0]

    def _batches(self, split: str, loader: Iterable[Any]) -> Iterator[Batch]:
        """Yield a loader's batches, after passing them through the module's batch transfer hooks."""
        module = self.module
        batch = None
        for batch in loader:
            module.trainer.state.stage = _STAGES[split]
            batch = module.on_before_batch_transfer(batch, 0)
            batch = module.transfer_batch_to_device(batch, torch.device("cpu"), 0)
            batch = module.on_after_batch_transfer(batch, 0)
            if isinstance(batch, Mapping):
                inputs_key, valid_key, target_key, _ = self._layout
                self._unused_keys |= set(map(str, batch)) - {inputs_key, valid_key, target_key}
            yield as_batch(batch, self._layout)
        if batch is None:
            raise SettingError(f"task: its {split}_dataloader gives no batches, or none when it is read again.")

    def _raw_epoch(self, epoch: int) -> Iterator[Any]:
        loader = self._loaders["train"]
        if isinstance(loader, Iterator):  # a generator can be read only once
            loader = self._new_loader("train")
        for sampler in _samplers_of(loader):
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)
        yield from loader

    def _epoch(self, seed: int, epoch: int) -> Iterator[Batch]:
        """Yield one epoch. Each batch has its own seed, so it does not depend on the random numbers the model drew."""
        batches = self._batches("train", self._raw_epoch(epoch))
        for index in itertools.count():
            with keeping_random_state():
                stream_name = (epoch, index) if index else (epoch,)
                seed_all(derive_seed(seed, "order", *stream_name))
                batch = next(batches, None)
            if batch is None:
                return
            yield batch

    def _training_stream(self, settings: DataSettings, step: int) -> Iterator[Batch]:
        """Return the training batches from `step` on, epoch after epoch."""
        epoch_length = sized_len(self._loaders["train"])
        first_epoch, batches_to_skip = divmod(step, epoch_length) if epoch_length else (0, step)
        epochs = (self._epoch(settings.order_seed, epoch) for epoch in itertools.count(first_epoch))
        return itertools.islice(itertools.chain.from_iterable(epochs), batches_to_skip, None)

    def _training_sample(self, settings: DataSettings) -> Iterator[Batch]:
        """Return enough training batches to infer the spec, and to know which rows are trained on."""
        loader = self._loaders["train"]
        count = sized_len(loader)
        if not count:
            return itertools.islice(self._epoch(settings.order_seed, 0), max(settings.steps, _MIN_BATCHES_SCANNED))
        if not any(map(_draws_each_row_once, _samplers_of(loader))):
            count = max(count, min(settings.steps, _MAX_EPOCHS_SCANNED * count))
        return itertools.islice(self._training_stream(settings, 0), count)

    def _spec(self, example: Batch, summaries: list["_BatchSummary"]) -> tuple[Spec, bool]:
        """Return the spec, and whether the user has confirmed it."""
        overrides = self._spec_overrides or {}
        modules_spec: Any = getattr(self.module, "spec", None)
        has_spec = isinstance(modules_spec, Spec)
        spec = modules_spec if has_spec else _infer_spec(example, summaries)
        try:
            spec = replace(spec, **overrides)
        except TypeError as error:
            raise SettingError(f"task._spec_ must map fields of permlab.Spec to their values ({error}).") from error
        _check_targets(spec, summaries, is_regression_stated=has_spec or "regression" in overrides)
        return spec, has_spec or self._spec_overrides is not None


def _samplers_of(loader: Any) -> list[Any]:
    """Return the samplers that a loader uses. Some entries may be None."""
    batch_sampler = getattr(loader, "batch_sampler", None)
    samplers = [getattr(batch_sampler, "sampler", None), batch_sampler]
    has_custom_batch_sampler = batch_sampler is not None and loader.batch_size is None
    if not has_custom_batch_sampler:  # with one, the loader has a default sampler that it never uses
        samplers.append(getattr(loader, "sampler", None))
    return samplers


def _draws_each_row_once(sampler: Any) -> bool:
    if type(sampler) is RandomSampler:
        return not sampler.replacement and len(sampler) == len(sampler.data_source)
    return type(sampler) is SequentialSampler


def _looks_padded(batches: list[Batch]) -> bool:
    """Return True if no mask marks any padding, and yet rows seem padded in at least half of the batches."""
    if not all(batch.valid.all() for batch in batches):
        return False
    paddings = [padding_in(batch.inputs.numpy(), Options()) for batch in batches]
    padded_batches = sum(bool(padding.held or padding.question) for padding in paddings)  # surely or perhaps padded
    return 2 * padded_batches >= len(batches)


@dataclass(frozen=True)
class _BatchSummary:
    """What is kept of a batch to infer the spec, since the training batches may not fit in memory."""

    row_ids: RowIds
    length: int
    highest_ids: Tensor  # in each field, including the padding, which a model may look up too
    classes: int
    has_float_targets: bool
    has_binary_targets: bool


def _summarise(batch: Batch) -> _BatchSummary:
    inputs, valid, target = batch
    if not valid.any(1).all():
        raise SettingError("task: `valid` is false for a whole row. Make it true for real elements.")
    has_float_targets = target.is_floating_point()
    labels = torch.zeros(1) if has_float_targets else batch.masked().target
    if (labels[labels != UNSCORED] < 0).any():
        raise SettingError(
            "task: a target is negative. Number classes from 0, mark unscored elements with -100, or give floats."
        )
    return _BatchSummary(
        row_ids=ids_of_batches([batch]),
        length=valid.shape[1],
        highest_ids=inputs.flatten(0, 1).amax(0),
        classes=int(labels.max()) + 1,
        has_float_targets=has_float_targets,
        has_binary_targets=bool(((target == 0) | (target == 1)).all()),
    )


def _infer_spec(example: Batch, summaries: list[_BatchSummary]) -> Spec:
    """Return a spec that standardises nothing, so that the model gets what the loader gives."""
    inputs, _, target = example
    is_regression = target.is_floating_point()
    is_per_element = target.ndim > 1
    if is_regression and is_per_element:
        raise SettingError("task: a row has several floats as its target. Give one number, or classes as integers.")
    elements: dict[str, Any]
    if inputs.is_floating_point():
        elements = {"features": inputs[0, 0].numel()}
    else:
        highest_ids = torch.stack([summary.highest_ids for summary in summaries]).amax(0)
        sizes = (highest_ids + 1).flatten().tolist()
        elements = {"fields": tuple(sizes)} if inputs.ndim > 2 else {"vocab_size": sizes[0]}
    return Spec(
        outputs=max(summary.classes for summary in summaries),
        max_length=max(summary.length for summary in summaries),
        regression=is_regression,
        per_element=is_per_element,
        **elements,
    )


def _check_targets(spec: Spec, summaries: list[_BatchSummary], is_regression_stated: bool) -> None:
    """Raise SettingError if the targets contradict the spec, or look like classes that were given as floats."""
    remedy = "Give classes as integers, with .long(), and let the model have an output for each class."
    if spec.regression:
        if not is_regression_stated and all(summary.has_binary_targets for summary in summaries):
            raise SettingError(
                f"task: its targets are the floats 0 and 1. {remedy} For regression, write "
                "`_spec_: {regression: true}` in the task's YAML."
            )
        return
    if summaries[0].has_float_targets:
        raise SettingError(f"task: its targets are floats, but its spec is for classes. {remedy}")
    classes = max(summary.classes for summary in summaries)
    if classes > spec.outputs:
        raise SettingError(f"task: its targets go up to {classes - 1}, so its spec needs {classes} outputs or more.")


def _describe(name: str, spec: Spec) -> str:
    if spec.features:
        elements = f"{spec.features} floats each"
    elif spec.vocab_size:
        elements = f"ids below {spec.vocab_size:,}"
    else:
        elements = f"{len(spec.sizes)} ids each"
    target = "a number" if spec.regression else f"one of {spec.outputs:,} classes"
    unit = "element" if spec.per_element else "row"
    return f"{name} gives rows of up to {spec.max_length:,} elements ({elements}), and {target} for each {unit}."
