"""Turning a split dataset into batches of tensors.

The vocabulary and the scaling come from the training rows alone. Id 0 stands for any token outside the vocabulary.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from permlab.data.files.dataset import Dataset
from permlab.data.holdouts import Holdout, Split
from permlab.data.protocol import DataSettings, Epoch, Splits, epoch_batches
from permlab.data.row_ids import RowIds
from permlab.data.rows import Rows, channel_means
from permlab.data.splits.grouping import has_repeated_items
from permlab.data.splits.stratified import LEFT_OUT, TEST, TRAINING, VALIDATION
from permlab.errors import SettingError
from permlab.spec import Batch, Spec

MAX_VOCABULARY = 50_000
_ROWS_FOR_SCALES = 2000
_UNIT_RATIO = 100  # gaps in time that are this many times longer or shorter than training's are in another unit
_SPELLINGS = (str.lower, str.title, str.upper)  # of true and false, which each format writes in its own way


def encode(dataset: Dataset, holdout: Holdout, subsets: np.ndarray, ids: RowIds, settings: DataSettings) -> Splits:
    """Encode `dataset`, whose rows have these `subsets` and `ids`. Trained weights keep their own vocabulary."""
    import torch  # reading and splitting a file do without it

    training, validation, test = (np.flatnonzero(subsets == subset) for subset in (TRAINING, VALIDATION, TEST))
    rows, vocabulary = _fit_and_encode(dataset.rows.with_static_columns(), training, settings)
    spec = _spec_of(dataset, rows, training, vocabulary)
    if settings.preprocessing and spec.coordinates == settings.preprocessing.spec.coordinates:
        spec = replace(spec, time_unit=settings.preprocessing.spec.time_unit)
    if dataset.schema.time_kind == "numbers":  # another file may count them in another unit
        check_time_unit(rows, training, spec.time_unit)
        check_time_unit(rows, test[holdout.given[test] == TEST], spec.time_unit)

    validation_batches = rows.by_length(validation)
    test_batches = rows.by_length(test)
    test_order = np.concatenate(test_batches)
    # A row that was left out because it overlaps others would be no fair test later, so it counts as trained on.
    is_trained_on = (subsets == TRAINING) | ((subsets == LEFT_OUT) & (holdout.given == TRAINING))
    batch_size = min(settings.batch_size, len(training))
    return Splits(
        spec=spec,
        train=partial(epoch_batches, partial(_epoch, rows, training), len(training), batch_size, settings.order_seed),
        train_rows=len(training),
        validation=[batch_of(rows, chosen) for chosen in validation_batches],
        test=[batch_of(rows, chosen) for chosen in test_batches],
        test_groups=torch.from_numpy(holdout.independent_groups(test_order)),
        row_ids=[ids[is_trained_on], ids[np.concatenate(validation_batches)], ids[test_order]],
        details={
            "rows": len(subsets),
            "dropped_rows": dataset.log.dropped_rows,
            "classes": rows.classes,
            "tokens": dataset.schema.layout.tokens,
            "lengths": [int(rows.lengths.min()), int(rows.lengths.max())],
        },
        notes=[
            *dataset.log.notes,
            *holdout.notes(rows, Split(np.union1d(training, validation), test)),
            f"Split: {len(training):,} training, {len(validation):,} validation and {len(test):,} test rows.",
            *_notes(rows, training, test, spec),
            holdout.describe(test),
        ],
        encoding=dataset.schema.stored()
        | {"vocabulary": vocabulary or None, "classes": rows.classes, "split_rules": settings.split_rules},
    )


def encoded(rows: Rows, vocabulary: list[list[str]], means: np.ndarray, with_times: bool) -> Rows:
    """Replace the codes by ids from each field's vocabulary, and missing values by `means`."""
    if not with_times:
        rows = replace(rows, times=None)
    elif rows.times is None:
        raise SettingError("positions=time needs task.time, with dates in every file or numbers in every file.")
    rows = rows.filled_with(means)
    if rows.codes is None:
        return rows
    ids = np.empty_like(rows.codes)
    for field, tokens in enumerate(vocabulary):
        id_of_token = {token: number for number, token in enumerate(tokens, 1)}
        booleans = {token.lower(): id_of_token[token] for token in tokens if token.lower() in ("true", "false")}
        id_of_token = {spell(word): booleans[word] for word in booleans for spell in _SPELLINGS} | id_of_token
        id_of_code = np.array([id_of_token.get(token, 0) for token in rows.tokens or []], ids.dtype)
        ids[:, field] = id_of_code[rows.codes[:, field]]
    return replace(rows, codes=ids, tokens=None)


def batch_of(rows: Rows, chosen: np.ndarray) -> Batch:
    """Pad some encoded rows into a batch. An element's ids come first, then its numbers, and its time last."""
    import torch

    positions = np.arange(rows.lengths[chosen].max())
    valid = positions < rows.lengths[chosen, None]
    elements = np.where(valid, rows.starts[chosen, None] + positions, 0)
    parts = [part[elements] for part in (rows.codes, rows.values) if part is not None]
    if rows.times is not None:
        # Subtract before converting: nanoseconds since 1970 have too many digits for a float.
        elapsed = rows.times[elements] - rows.times[elements[:, :1]]
        parts.append(elapsed.astype(np.float64)[..., None])
    inputs = np.concatenate(parts, -1)
    inputs[~valid] = 0
    if rows.values is None and rows.times is None:
        inputs = (inputs[..., 0] if inputs.shape[2] == 1 else inputs).astype(np.int64)
    targets = rows.targets[elements if rows.per_element else chosen]
    return Batch(*map(torch.from_numpy, (inputs, valid, targets))).masked()


def _epoch(rows: Rows, training: np.ndarray, generator: np.random.Generator) -> Epoch:
    order = generator.permutation(training)
    ids = rows.codes
    if rows.per_element and ids is not None:
        # A tagger must learn to label unknown tokens too, so half of those that occur once are shown as unknown.
        is_training = rows.are_of(training)
        counts = np.column_stack([np.bincount(field[is_training], minlength=field.max() + 1)[field] for field in ids.T])
        rows = replace(rows, codes=np.where((counts == 1) & (generator.random(ids.shape) < 0.5), 0, ids))
    return order, partial(batch_of, rows)


def check_time_unit(rows: Rows, chosen: np.ndarray, unit: float) -> None:
    """Refuse rows whose times seem to be in another unit than training's, such as milliseconds for seconds."""
    gap = _median_gap(rows, chosen)
    if gap and not 1 / _UNIT_RATIO < gap / unit < _UNIT_RATIO:
        problem = f"its events are usually {gap:g} apart in task.time, but those of training were {unit:g} apart"
        raise rows.lines.error(chosen[0], f"{problem}. Give the times in training's unit.")


def _median_gap(rows: Rows, chosen: np.ndarray) -> float | None:
    """Return the median time between successive events of these rows, or None if no two times differ."""
    if rows.times is None:
        return None
    gaps = np.diff(rows.times, prepend=0)[rows.are_of(chosen, first=1)]
    return float(np.median(gaps[gaps > 0])) if gaps.any() else None


def _fit_and_encode(rows: Rows, training: np.ndarray, settings: DataSettings) -> tuple[Rows, list[list[str]]]:
    """Return the encoded rows and their vocabulary. Where they fit, the trained weights' own encoding is used."""
    is_training = rows.are_of(training)
    vocabulary = []
    if rows.codes is not None:
        vocabulary = [_commonest_tokens(field, rows.tokens or []) for field in rows.codes[is_training].T]
    means = np.zeros(0) if rows.values is None else channel_means(rows.values[is_training])

    if settings.preprocessing:
        spec = settings.preprocessing.spec
        trained_vocabulary = settings.preprocessing.encoding.get("vocabulary") or []
        if len(trained_vocabulary) == len(vocabulary):
            vocabulary = trained_vocabulary
        if spec.features == len(means):
            means = np.array(spec.input_mean)
        rows = _with_trained_classes(rows, settings.preprocessing.encoding.get("classes") or [])
    return encoded(rows, vocabulary, means, with_times=settings.coordinates == "time"), vocabulary


def _commonest_tokens(codes: np.ndarray, tokens: Sequence[str]) -> list[str]:
    counts = np.bincount(codes)
    commonest_first = sorted((-int(counts[code]), tokens[code]) for code in np.flatnonzero(counts).tolist())
    return sorted(token for _, token in commonest_first[:MAX_VOCABULARY])


def _with_trained_classes(rows: Rows, trained: list[str]) -> Rows:
    """Renumber the classes, so that each one that a trained model knows keeps its output. New ones follow."""
    if rows.classes is None or set(trained).isdisjoint(rows.classes):
        return rows
    numbers = {name: number for number, name in enumerate(dict.fromkeys(trained + rows.classes))}
    renumbered = np.array([numbers[name] for name in rows.classes])[rows.targets.clip(min=0)]
    return replace(rows, classes=list(numbers), targets=np.where(rows.targets < 0, rows.targets, renumbered))


def _spec_of(dataset: Dataset, rows: Rows, training: np.ndarray, vocabulary: list[list[str]]) -> Spec:
    settings = dataset.schema.settings
    sizes = tuple(len(tokens) + 1 for tokens in vocabulary)
    options: dict[str, Any] = {"vocab_size": sizes[0]} if rows.widths == (1, 0) else {"fields": sizes or None}
    if rows.values is not None:
        means, scales = _mean_and_scale(rows.values[rows.are_of(training)])
        options.update(features=len(means), input_mean=means, input_scale=scales)
    if rows.times is not None:
        options.update(coordinates="time", time_unit=_median_gap(rows, training) or 1.0)
    if rows.classes is None:
        (mean,), (scale,) = _mean_and_scale(rows.targets[training, None])
        options.update(regression=True, target_mean=mean, target_scale=scale)

    max_length = int(rows.lengths.max())
    if settings.next:
        # `predict` reads a whole sequence, which is one element longer than its last prefix.
        max_length = min(max_length + 1, settings.max_elements or 0)
        ranks_items = dataset.has_many_items and vocabulary
        if ranks_items and not has_repeated_items(rows.origins[training], rows.targets[training]):
            class_of = {name: number for number, name in enumerate(rows.classes or [])}
            options.update(item_classes=(-1, *(class_of.get(token, -1) for token in vocabulary[0])))

    spec = Spec(
        outputs=len(rows.classes) if rows.classes else 1,
        max_length=max_length,
        per_element=rows.per_element,
        ranking=dataset.has_many_items,
        positive=_positive_class(rows, training, settings.positive),
        **options,
    )
    channel = dataset.schema.forecast_channel
    return spec if channel is None else _scaled_around_level(spec, rows, training, channel)


def _positive_class(rows: Rows, training: np.ndarray, named: Any) -> int:
    """Return the class that binary metrics score: the `named` one, or else 1 or true, or else the rarer one."""
    classes = rows.classes or ["numbers"]
    lowered = list(map(str.lower, classes))
    if named is not None:
        name = str(named)
        if len(classes) != 2 or name.lower() not in lowered:
            labels = ", ".join(classes[:5])
            raise SettingError(f"task.positive={name} must be one of exactly two classes. The labels are: {labels}.")
        return classes.index(name) if name in classes else lowered.index(name.lower())
    if len(classes) != 2:
        return 1
    for usual in ("1", "true"):
        if usual in lowered and set(lowered) <= {"-1", "0", "1", "true", "false"}:
            return lowered.index(usual)
    targets = rows.targets[rows.are_of(training) if rows.per_element else training]
    return int((targets == 1).sum() <= (targets == 0).sum())


def _scaled_around_level(spec: Spec, rows: Rows, training: np.ndarray, channel: int) -> Spec:
    """Scale a forecast's channel and its target by how far they lie from their own row's mean."""
    sample = rows.take(training[:: 1 + len(training) // _ROWS_FOR_SCALES])
    values = np.asarray(sample.values)[:, channel].reshape(len(sample), -1)
    level = values.mean(1, keepdims=True)
    _, scale = _mean_and_scale((values - level).reshape(-1, 1))
    (mean,), (target_scale,) = _mean_and_scale(sample.targets[:, None] - level)
    scales = spec.input_scale[:channel] + scale + spec.input_scale[channel + 1 :]
    return replace(spec, level_channel=channel, input_scale=scales, target_mean=mean, target_scale=target_scale)


def _mean_and_scale(values: np.ndarray) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return each column's mean and standard deviation. A constant column gets the scale 1, despite any rounding."""
    scales = values.std(0)
    scales[(np.ptp(values, axis=0) == 0) | (scales == 0)] = 1
    return tuple(values.mean(0).tolist()), tuple(scales.tolist())


def _notes(rows: Rows, training: np.ndarray, test: np.ndarray, spec: Spec) -> Iterator[str]:
    """Say how the test rows differ from the training rows, and what the encoding changes."""
    longer = (rows.lengths[test] > rows.lengths[training].max()).sum()
    if longer:
        yield f"Test rows longer than any training row: {longer:,}."
    if rows.classes and not rows.per_element:
        of_new_classes = (~np.isin(rows.targets[test], rows.targets[training])).sum()
        if of_new_classes:
            yield f"Test rows of a class that training lacks: {of_new_classes:,}."
    if rows.codes is not None:
        in_training, in_test = ((rows.codes[rows.are_of(part)] == 0).mean() for part in (training, test))
        if in_test:
            yield f"Test tokens that training lacks: {in_test:.1%}."
        if in_training:
            is_full = MAX_VOCABULARY + 1 in spec.sizes
            kept = f"the {MAX_VOCABULARY:,} commonest tokens" if is_full else "the tokens that the initial weights know"
            yield f"Only {kept} are kept, so {in_training:.1%} of the training tokens are unknown."
    if spec.coordinates:
        yield f"One step in time is {spec.time_unit:g}, the median gap between training events (in seconds, for dates)."
