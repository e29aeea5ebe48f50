"""Removing the rows that a model's weights have seen from its validation and test data."""

from dataclasses import replace

from permlab.data.protocol import Splits
from permlab.data.seen_rows import LeakError, SeenRows
from permlab.data.splits.stratified import SUBSET_NAMES, TEST

LEFT_OUT_AS_SEEN = "Left out of the"  # starts the note on rows that `without_seen_rows` removed


def without_seen_rows(splits: Splits, subset: int, seen: SeenRows, remedy: str, max_share: float = 1.0) -> Splits:
    """Remove the rows that the weights have seen from the validation or test `subset`, and add a note on them.

    Raise a LeakError that ends in `remedy` if all rows, or more than `max_share` of them, would be removed.
    """
    import torch

    if splits.row_ids is None:
        return splits
    row_ids = list(splits.row_ids)
    name = SUBSET_NAMES[subset]
    ids = row_ids[subset]
    is_new = seen.subsets_of(ids) >= subset
    if is_new.all():
        return splits
    how = "trained or validated on" if subset == TEST else "trained on"
    count = f"{(~is_new).sum():,} of the {len(ids):,} {name} rows"
    if not is_new.any() or (~is_new).mean() > max_share:
        raise LeakError(f"The weights were {how} {count}, so their score would be too good. {remedy}")

    batches = getattr(splits, name)
    kept = torch.from_numpy(is_new).split([batch.rows for batch in batches])
    changes = {name: [batch.select(own) for batch, own in zip(batches, kept, strict=True) if own.any()]}
    if subset == TEST and splits.test_groups is not None:
        splits = replace(splits, test_groups=splits.test_groups[torch.cat(kept)])
    row_ids[subset] = ids[is_new]
    note = f"{LEFT_OUT_AS_SEEN} score: {count}, since the weights were {how} them."
    return replace(splits, row_ids=row_ids, notes=[*splits.notes, note], **changes)  # type: ignore[arg-type]
