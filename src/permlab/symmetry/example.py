"""Reading the caller's example: which inputs move with a reordering, and which mark padding."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from permlab.errors import SettingError

Rows = dict[str, Tensor]  # the inputs that have a batch axis

WHAT_TO_PASS = (
    "Pass a (batch, length, ...) tensor with a length of at least 2, "
    "or a dict of the model's keyword inputs that holds one."
)
# torch's names for a (length, length) mask, which looks like a padding mask when batch = length.
_PAIR_MASKS = ("attn_mask", "src_mask", "tgt_mask")


def _marks_padding(name: str) -> bool:
    return "mask" in name or name in ("valid", "lengths", "lens", "seq_lens")


def _stays_in_place(name: str) -> bool:
    return _marks_padding(name) or name in ("position_ids", "positions")


class Example:
    """The inputs of one call. Reorderings act on `slots`, the real positions of the longest row."""

    def __init__(self, example: Tensor | Mapping[str, Any]) -> None:
        if not isinstance(example, Tensor | Mapping):
            raise SettingError(f"The example is a {type(example).__name__}. {WHAT_TO_PASS}")
        self._positional = isinstance(example, Tensor)
        values = {"inputs": example} if isinstance(example, Tensor) else dict(example)
        tensors = {name: value.detach() for name, value in values.items() if isinstance(value, Tensor)}
        main = next((name for name, value in tensors.items() if value.ndim > 1 and not _stays_in_place(name)), None)
        if main is None or not tensors[main].numel():
            raise SettingError(f"The example has no sequence axis. {WHAT_TO_PASS}")
        self.size, self.width = tensors[main].shape[:2]
        self.rows: Rows = {
            name: value
            for name, value in tensors.items()
            if value.shape[:1] == (self.size,) and not (name in _PAIR_MASKS and value.ndim == 2)
        }
        self._constants = {name: value for name, value in values.items() if name not in self.rows}
        self.moving = [
            name for name, value in self.rows.items() if value.shape[1:2] == (self.width,) and not _stays_in_place(name)
        ]
        self._masks = [
            name for name, value in self.rows.items() if _marks_padding(name) and value.shape[1:] in ((), (self.width,))
        ]
        self._inverted = {name: self._true_means_padding(name) for name in self._masks}
        self.real = self._read_mask(self._masks[0]) if self._masks else torch.ones(self.size, self.width).bool()
        self.longest = int(self.real.sum(1).argmax())
        self.slots = self.real[self.longest].nonzero()[:, 0]
        if len(self.slots) < 2:
            raise SettingError(f"The example has no row of two or more elements. {WHAT_TO_PASS}")

    @property
    def can_pad(self) -> bool:
        return bool(self._masks)

    def arguments(self, rows: Rows) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The positional and the keyword arguments that give `rows` to the model."""
        return ((rows["inputs"],), {}) if self._positional else ((), self._constants | rows)

    def rearranged(self, rows: Rows, orders: Tensor) -> Rows:
        """`rows` where slot s of row k holds what was in slot `orders[k, s]`."""
        index = torch.arange(self.width).repeat(len(orders), 1)
        index[:, self.slots] = self.slots[orders]
        return rows | {name: rows[name][torch.arange(len(orders))[:, None], index] for name in self.moving}

    def padded(self, rows: Rows, real: Tensor) -> Rows:
        """`rows` with masks that call only `real` (width,) real."""
        return rows | {name: self._write_mask(name, real).expand_as(rows[name]).clone() for name in self._masks}

    def cut(self, rows: Rows, width: int) -> Rows:
        """`rows` without the positions from `width` on."""
        cut = {name: value[:, :width] for name, value in rows.items() if value.shape[1:2] == (self.width,)}
        return rows | cut | {name: rows[name].clamp(max=width) for name in self._masks if rows[name].ndim == 1}

    def _true_means_padding(self, name: str) -> bool:
        """The name says so, unless that reading would leave a row with no real element and the other would not."""
        mask = self.rows[name]
        if mask.ndim == 1 or (mask < 0).any():
            return mask.ndim > 1
        fits = {False: bool((mask != 0).any(1).all()), True: bool((mask == 0).any(1).all())}
        by_name = "pad" in name
        return by_name if fits[by_name] or not fits[not by_name] else not by_name

    def _read_mask(self, name: str) -> Tensor:
        mask = self.rows[name].cpu()
        return torch.arange(self.width) < mask[:, None] if mask.ndim == 1 else (mask != 0) ^ self._inverted[name]

    def _write_mask(self, name: str, real: Tensor) -> Tensor:
        like = self.rows[name]
        if like.ndim == 1:
            return real.sum().to(like)
        if like.is_floating_point() and self._inverted[name] and like.max() <= 0:  # it is added to scores
            return torch.where(real, 0.0, float(like.min()) or -torch.inf).to(like)
        return (real ^ self._inverted[name]).to(like)


def take(rows: Rows, index: Tensor | slice | list[int]) -> Rows:
    return {name: value[index] for name, value in rows.items()}
