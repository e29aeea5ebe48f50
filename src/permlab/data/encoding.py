"""From a split dataset to tensors. The vocabulary (id 0 is any other token) and the scaling are the training rows'."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from permlab.data.files.dataset import Dataset
from permlab.data.row_ids import RowIds
from permlab.data.rows import Rows, stand_ins
from permlab.data.splits.grouping import has_repeated_items
from permlab.data.splits.holdouts import Holdout, Split
from permlab.data.splits.stratified import LEFT_OUT, TEST, TRAINING, VALIDATION
from permlab.data.tasks.protocol import DataSettings, Splits
from permlab.errors import SettingError
from permlab.seeds import derive_seed
from permlab.spec import Batch, Spec

MAX_VOCABULARY = 50_000
_ROWS_FOR_SCALES = 2000
_OTHER_UNIT = 100
_SPELLINGS = (str.lower, str.title, str.upper)  # of true and false, which each format writes in its own way


def encode(dataset: Dataset, holdout: Holdout, sides: np.ndarray, ids: RowIds, settings: DataSettings) -> Splits:
    import torch

    earlier = settings.like.encoding if settings.like else {}
    rows = _with_classes_of(earlier.get("classes") or [], dataset.rows.with_static_columns())
    training, validation, test = (np.flatnonzero(sides == side) for side in (TRAINING, VALIDATION, TEST))
    are_training = rows.are_of(training)
    fields, channels = rows.widths
    vocabulary = earlier.get("vocabulary") or []
    if len(vocabulary) != fields:
        vocabulary = [] if rows.codes is None else _vocabulary_of(rows.codes[are_training], rows.tokens or [])
    means = np.array(settings.like.spec.input_mean if settings.like and settings.like.spec.features == channels else [])
    if rows.values is not None and not len(means):
        means = stand_ins(rows.values[are_training])
    rows = encoded(rows, vocabulary, means, with_times=settings.coordinates == "time")
    spec, test_pieces = _spec_of(rows, training, vocabulary), rows.by_length(test)
    spec = replace(
        spec, ranking=dataset.has_many_items, positive=_positive_class(rows, training, dataset.schema.settings.positive)
    )
    if (
        spec.ranking
        and dataset.schema.settings.next
        and not has_repeated_items(rows.origins[training], rows.targets[training])
    ):
        numbers = {name: number for number, name in enumerate(rows.classes or [])}
        spec = replace(
            spec, item_classes=(-1, *(numbers.get(token, -1) for token in vocabulary[0])) if vocabulary else None
        )
    if (channel := dataset.schema.forecast_channel) is not None:
        spec = _about_its_level(spec, rows, training, channel)
    if settings.like and spec.coordinates == settings.like.spec.coordinates:
        spec = replace(spec, time_unit=settings.like.spec.time_unit)
    if dataset.schema.time_kind == "numbers":  # another file may count them in another unit
        for given in (training, test[holdout.given[test] == TEST]):
            check_time_unit(rows, given, spec.time_unit)
    if dataset.schema.settings.next:  # `predict` reads a sequence whole, which is one longer than its last prefix
        spec = replace(spec, max_length=min(spec.max_length + 1, dataset.schema.settings.most_elements or 0))
    validation_pieces = rows.by_length(validation)
    tested = np.concatenate(test_pieces)
    # A row that was left out for overlapping others is no fair test either.
    is_trained_on = (sides == TRAINING) | ((sides == LEFT_OUT) & (holdout.given == TRAINING))
    return Splits(
        spec=spec,
        train=partial(_training_batches, rows, training, settings),
        train_rows=len(training),
        validation=[batch_of(rows, piece) for piece in validation_pieces],
        test=[batch_of(rows, piece) for piece in test_pieces],
        test_groups=torch.from_numpy(holdout.units(tested)),
        row_ids=[ids[is_trained_on], ids[np.concatenate(validation_pieces)], ids[tested]],
        details={
            "rows": len(sides),
            "dropped_rows": dataset.account.dropped_rows,
            "classes": rows.classes,
            "tokens": dataset.schema.layout.tokens,
            "lengths": [int(rows.lengths.min()), int(rows.lengths.max())],
        },
        notes=[
            *dataset.account.notes,
            *holdout.notes(rows, Split(np.union1d(training, validation), test)),
            *_describe(rows, sides, spec),
            holdout.describe(test),
        ],
        encoding=dataset.schema.stored()
        | {"vocabulary": vocabulary or None, "classes": rows.classes, "split_rules": settings.split_rules},
    )


def encoded(rows: Rows, vocabulary: list[list[str]], means: np.ndarray, with_times: bool) -> Rows:
    """With each field's ids in the place of its codes, `means` in the gaps of numbers, and times only if wanted."""
    if not with_times:
        rows = replace(rows, times=None)
    elif rows.times is None:
        raise SettingError("positions=time needs task.time, with dates in every file or numbers in every file.")
    if rows.codes is None:
        return rows.filled_with(means)
    ids = np.empty_like(rows.codes)
    for field, known in enumerate(vocabulary):
        numbers = {token: number for number, token in enumerate(known, 1)}
        truths = {token.lower(): number for token, number in numbers.items() if token.lower() in ("true", "false")}
        numbers = {spell(truth): number for truth, number in truths.items() for spell in _SPELLINGS} | numbers
        id_of_code = np.array([numbers.get(token, 0) for token in rows.tokens or []], ids.dtype)
        ids[:, field] = id_of_code[rows.codes[:, field]]
    return replace(rows.filled_with(means), codes=ids, tokens=None)


def check_time_unit(rows: Rows, chosen: np.ndarray, unit: float) -> None:
    """Refuse rows whose times are far closer or further apart than training's were, as milliseconds are to seconds."""
    usual = _median_gap(rows, chosen)
    if usual and not 1 / _OTHER_UNIT < usual / unit < _OTHER_UNIT:
        problem = f"its events are usually {usual:g} apart in task.time, and those of training {unit:g}"
        raise rows.lines.error(chosen[0], f"{problem}. Give the times in training's unit.")


def _median_gap(rows: Rows, chosen: np.ndarray) -> float | None:
    """The median time between the events of these rows, if they have times that differ."""
    gaps = np.zeros(0) if rows.times is None else np.diff(rows.times, prepend=0)[rows.are_of(chosen, first=1)]
    return float(np.median(gaps[gaps > 0])) if gaps.any() else None


def batch_of(rows: Rows, chosen: np.ndarray) -> Batch:
    """Of encoded rows. Where elements have ids and numbers, the ids come first, as reals. Times come last."""
    import torch  # reading and splitting do without it

    steps = np.arange(rows.lengths[chosen].max())
    valid = steps < rows.lengths[chosen, None]
    elements = np.where(valid, rows.starts[chosen, None] + steps, 0)
    parts = [part[elements] for part in (rows.codes, rows.values) if part is not None]
    if rows.times is not None:  # subtracted in their own type: nanoseconds since 1970 have too many digits for a float
        parts.append((rows.times[elements] - rows.times[elements[:, :1]]).astype(np.float64)[..., None])
    inputs = np.concatenate(parts, -1)
    inputs[~valid] = 0
    if rows.values is None and rows.times is None:
        inputs = (inputs[..., 0] if inputs.shape[2] == 1 else inputs).astype(np.int64)
    targets = rows.targets[elements if rows.per_element else chosen]
    return Batch(*map(torch.from_numpy, (inputs, valid, targets))).masked()


def _with_classes_of(earlier: list[str], rows: Rows) -> Rows:
    """Where a trained model knows some of the classes, each keeps its output, and the new ones follow."""
    if rows.classes is None or set(earlier).isdisjoint(rows.classes):
        return rows
    numbers = {name: number for number, name in enumerate(dict.fromkeys([*earlier, *rows.classes]))}
    renumbered = np.array([numbers[name] for name in rows.classes])[rows.targets.clip(min=0)]
    return replace(rows, classes=list(numbers), targets=np.where(rows.targets < 0, rows.targets, renumbered))


def _positive_class(rows: Rows, training: np.ndarray, named: Any) -> int:
    """The number of the class that binary metrics score: the `named` one, or 1 or true, or else the rarer one."""
    classes = [name.lower() for name in rows.classes or []]
    if named is not None:
        spellings = [str(named), *(name for name in rows.classes or [] if name.lower() == str(named).lower())]
        found = [name for name in spellings if name in (rows.classes or [])]
        if len(classes) != 2 or not found:
            labels = ", ".join((rows.classes or ["numbers"])[:5])
            raise SettingError(f"task.positive={named} must be one of exactly two classes. The labels are: {labels}.")
        return (rows.classes or []).index(found[0])
    if len(classes) != 2:
        return 1
    for usual in ("1", "true"):
        if usual in classes and set(classes) <= {"-1", "0", "1", "true", "false"}:
            return classes.index(usual)
    targets = rows.targets[rows.are_of(training) if rows.per_element else training]
    return int((targets == 1).sum() <= (targets == 0).sum())


def _vocabulary_of(elements: np.ndarray, tokens: Sequence[str]) -> list[list[str]]:
    """For each field, its commonest tokens. `elements` holds indices into `tokens`."""
    fields = []
    for codes in elements.T:
        counts = np.bincount(codes)
        commonest_first = sorted((-int(counts[code]), tokens[code]) for code in np.flatnonzero(counts).tolist())
        fields.append(sorted(token for _, token in commonest_first[:MAX_VOCABULARY]))
    return fields


def _spec_of(rows: Rows, training: np.ndarray, vocabulary: list[list[str]]) -> Spec:
    sizes = tuple(len(field) + 1 for field in vocabulary)
    shape: dict[str, Any] = {"vocab_size": sizes[0]} if rows.widths == (1, 0) else {"fields": sizes or None}
    if rows.values is not None:
        means, scales = _scaling(rows.values[rows.are_of(training)])
        shape |= {"features": len(means), "input_mean": means, "input_scale": scales}
    if rows.times is not None:
        shape |= {"coordinates": "time", "time_unit": _median_gap(rows, training) or 1.0}
    if rows.classes is None:
        (mean,), (scale,) = _scaling(rows.targets[training, None])
        shape |= {"regression": True, "target_mean": mean, "target_scale": scale}
    outputs, longest = len(rows.classes or [0]), int(rows.lengths.max())
    return Spec(outputs=outputs, max_length=longest, per_element=rows.per_element, **shape)


def _about_its_level(spec: Spec, rows: Rows, training: np.ndarray, channel: int) -> Spec:
    """A forecast's channel and target are scaled by how far they lie from their row's mean."""
    some = rows.take(training[:: 1 + len(training) // _ROWS_FOR_SCALES])
    values = np.asarray(some.values)[:, channel].reshape(len(some), -1)
    level = values.mean(1, keepdims=True)
    (_,), (scale,) = _scaling((values - level).reshape(-1, 1))
    (mean,), (target_scale,) = _scaling(some.targets[:, None] - level)
    scales = (*spec.input_scale[:channel], scale, *spec.input_scale[channel + 1 :])
    return replace(spec, level_channel=channel, input_scale=scales, target_mean=mean, target_scale=target_scale)


def _scaling(values: np.ndarray) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Each column's mean and standard deviation. A constant one is not scaled, whatever rounding makes of it."""
    scales = values.std(0)
    scales[(np.ptp(values, axis=0) == 0) | (scales == 0)] = 1
    return tuple(values.mean(0).tolist()), tuple(scales.tolist())


def _training_batches(rows: Rows, training: np.ndarray, settings: DataSettings, step: int) -> Iterator[Batch]:
    """Pass after pass over the rows, each in an order of its own. Its last batch is filled from its first rows."""
    size = min(settings.batch_size, len(training))
    per_pass = -(-len(training) // size)
    for number in itertools.count(step // per_pass):
        source = np.random.default_rng(derive_seed(settings.order_seed, "order", number))
        order, shown = source.permutation(training), _with_some_unknown(rows, training, source)
        for chosen in np.resize(order, (per_pass, size))[max(0, step - number * per_pass) :]:
            yield batch_of(shown, chosen)


def _with_some_unknown(rows: Rows, training: np.ndarray, source: np.random.Generator) -> Rows:
    """A tagger must answer for unknown tokens too, so half of those that training has once pass for unknown."""
    if (ids := rows.codes) is None or not rows.per_element:
        return rows
    fields = zip(ids[rows.are_of(training)].T, ids.T, strict=True)
    counts = np.column_stack([np.bincount(seen, minlength=every.max() + 1)[every] for seen, every in fields])
    return replace(rows, codes=np.where((counts == 1) & (source.random(ids.shape) < 0.5), 0, ids))


def _describe(rows: Rows, sides: np.ndarray, spec: Spec) -> Iterator[str]:
    training, validation, test = (np.flatnonzero(sides == side) for side in (TRAINING, VALIDATION, TEST))
    yield f"Split: {len(training):,} training, {len(validation):,} validation and {len(test):,} test examples."
    facts = [f"Test rows longer than any training row: {(rows.lengths[test] > rows.lengths[training].max()).sum():,}"]
    if rows.codes is not None:
        facts.append(f"test tokens that training lacks: {(rows.codes[rows.are_of(test)] == 0).mean():.1%}")
    has_one_class_a_row = rows.classes and not rows.per_element
    if has_one_class_a_row and (unseen := np.isin(rows.targets[test], rows.targets[training], invert=True).sum()):
        facts.append(f"test rows of a class that training lacks: {unseen:,}")
    yield "; ".join(facts) + "."
    if spec.coordinates:
        yield f"A step in time is the median gap between events in training: {spec.time_unit:g} (seconds, for dates)."
    if rows.codes is not None and (share := (rows.codes[rows.are_of(training)] == 0).mean()):
        is_full = MAX_VOCABULARY + 1 in (spec.fields or [spec.vocab_size])
        kept = f"the {MAX_VOCABULARY:,} commonest tokens" if is_full else "the tokens that the first weights know"
        yield f"Only {kept} are kept, so {share:.1%} of those in training are unknown."
