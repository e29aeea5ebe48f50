"""The tokens that open, divide and close rows of ids."""

from typing import Any

import numpy as np

ASSUMED = "Tokens that all rows share at their ends were assumed to be special ones. separators= names the right ones."

_BERT_OPENER, _BERT_CLOSER, _XLNET_CLOSERS = 101, 102, (3, 4)  # their configs do not name them
_ROWS_FOR_ONE_END, _MOST_ROWS = 4, 1000  # fewer different rows may share one end by chance


def declared_ids(configs: list[Any]) -> set[int]:
    """The ids that the configs of Hugging Face models name."""
    named = [getattr(config, f"{role}_token_id", None) for config in configs for role in ("bos", "cls", "eos", "sep")]
    is_xlnet = any(getattr(config, "model_type", None) == "xlnet" for config in configs)
    return {id_ for id_ in named if type(id_) is int} | set(_XLNET_CLOSERS if is_xlnet else ())


def special_ids(ids: np.ndarray, real: np.ndarray, begins: np.ndarray, declared: set[int]) -> tuple[set[int], set[int]]:
    """Those that are known, and those that only the rows suggest. `begins` is true where a further text does."""
    ends = {
        tuple(row[flags].tolist()): _ends(row[flags], np.flatnonzero(cuts[flags]))
        for row, flags, cuts in zip(ids[:_MOST_ROWS], real, begins, strict=False)
        if flags.any()
    }
    longest, shared = max(ends, key=len), set.intersection(*ends.values())
    known = declared & {id_ for _, id_ in ends[longest]}
    if longest[0] == _BERT_OPENER and _BERT_CLOSER in longest:
        known |= {_BERT_OPENER, _BERT_CLOSER}
    roles = {role for role, _ in shared}
    is_plain = len(ends) >= _ROWS_FOR_ONE_END or (len(ends) > 1 and ({"opens", "closes"} <= roles or "cuts" in roles))
    if not is_plain or (declared and not known):
        return known, set()
    return known, {id_ for role, id_ in shared if role != "closes too" or "opens" not in roles} - known


def _ends(row: np.ndarray, cuts: np.ndarray) -> set[tuple[str, int]]:
    ids = row.tolist()
    ends = {("opens", ids[0]), ("closes", ids[-1]), *(("cuts", ids[at - side]) for at in cuts for side in (0, 1))}
    # Special tokens are numbered together, which tells a second one from a full stop.
    return ends | {("closes too", id_) for id_ in ids[-2:-1] if abs(id_ - ids[-1]) == 1}
