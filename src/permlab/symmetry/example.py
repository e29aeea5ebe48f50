"""Reading the caller's example: which inputs move with a reordering, and which mark padding."""

import re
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
_PADDING_NAME = re.compile(r"(.*_)?(masks?|valid|len(gth)?s?)(_.*)?|.*masks?|seq_?len.*|.*lengths?")


def _stays_in_place(name: str) -> bool:
    return bool(_PADDING_NAME.fullmatch(name)) or name in ("position_ids", "positions")


def _is_counts(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(type(each) is int for each in value)


def _is_pair_mask(name: str, value: Tensor) -> bool:
    """A (length, length) mask looks like one of padding where batch = length."""
    if "mask" not in name or "pad" in name or value.ndim != 2 or value.shape[0] != value.shape[1]:
        return False
    allowed = (value == value[0, 0]).cpu()
    causal_or_window = allowed.equal(torch.ones_like(allowed).tril()) or allowed.equal(allowed.T)
    return name in ("attn_mask", "src_mask", "tgt_mask") or (causal_or_window and not allowed.all() and len(value) > 2)


class Example:
    """The inputs of one call. Reorderings act on `slots`, the real positions of the longest row."""

    def __init__(self, example: Tensor | Mapping[str, Any]) -> None:
        if not isinstance(example, Tensor | Mapping):
            raise SettingError(f"The example is a {type(example).__name__}. {WHAT_TO_PASS}")
        self._positional = isinstance(example, Tensor)
        values = {"inputs": example} if isinstance(example, Tensor) else dict(example)
        self._lists = [name for name, value in values.items() if _PADDING_NAME.fullmatch(name) and _is_counts(value)]
        values |= {name: torch.tensor(values[name]) for name in self._lists}
        tensors = {name: value.detach() for name, value in values.items() if isinstance(value, Tensor)}
        main = next((name for name, value in tensors.items() if value.ndim > 1 and not _stays_in_place(name)), None)
        if main is None or not tensors[main].numel():
            raise SettingError(f"The example has no sequence axis. {WHAT_TO_PASS}")
        self.size, self.width = tensors[main].shape[:2]
        self.rows: Rows = {
            name: value
            for name, value in tensors.items()
            if value.shape[:1] == (self.size,) and not _is_pair_mask(name, value)
        }
        self._constants = {name: value for name, value in values.items() if name not in self.rows}
        self._axes = {name: axis for name in self.rows if (axis := self._position_axis(name))}
        self.moving = [name for name in self._axes if not _stays_in_place(name)]
        self.masks = [
            name
            for name, value in self.rows.items()
            if _PADDING_NAME.fullmatch(name)
            and (value.ndim == 1 or (name in self._axes and value[0].numel() == self.width))
        ]
        self._inverted = {name: self._true_means_padding(name) for name in self.masks}
        # Another mask, such as one for the loss, marks padding only if it agrees with the likeliest.
        self.masks.sort(key=lambda name: not re.search("attention|pad|valid|len|^mask$", name))
        self.masks = [name for name in self.masks if self._read_mask(name).equal(self._read_mask(self.masks[0]))]
        self._find_real()
        if len(self.slots) < 2:
            raise SettingError(f"The example has no row of two or more elements. {WHAT_TO_PASS}")

    def _position_axis(self, name: str) -> int | None:
        shape = self.rows[name].shape
        if _stays_in_place(name) and shape[1:].numel() == self.width > 1:  # a mask may have spare axes of size 1
            return shape.index(self.width, 1) if self.width in shape[1:] else None
        return 1 if shape[1:2] == (self.width,) else None

    def _find_real(self) -> None:
        self.real = self._read_mask(self.masks[0]) if self.masks else torch.ones(self.size, self.width).bool()
        self.longest = int(self.real.sum(1).argmax())
        self.slots = self.real[self.longest].nonzero()[:, 0]

    @property
    def could_be_inverted(self) -> bool:
        """Whether every row would have real elements with the masks read the other way round, too."""
        return bool(((~self.real).sum(1) > 0).all() and (~self.real).sum(1).max() > 1)

    def invert_masks(self) -> None:
        self._inverted = {name: not inverted for name, inverted in self._inverted.items()}
        self._find_real()

    def arguments(self, rows: Rows) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The positional and the keyword arguments that give `rows` to the model."""
        keywords = self._constants | rows
        keywords |= {name: keywords[name].tolist() for name in self._lists}
        return ((rows["inputs"],), {}) if self._positional else ((), keywords)

    def rearranged(self, rows: Rows, orders: Tensor) -> Rows:
        """`rows` where slot s of row k holds what was in slot `orders[k, s]`."""
        index = torch.arange(self.width).repeat(len(orders), 1)
        index[:, self.slots] = self.slots[orders]
        return rows | {name: rows[name][torch.arange(len(orders))[:, None], index] for name in self.moving}

    def padded(self, rows: Rows, real: Tensor) -> Rows:
        """`rows` with masks that call only `real` (rows, width) real."""
        return rows | {name: self._write_mask(name, real).reshape_as(rows[name]) for name in self.masks}

    def cut(self, rows: Rows, width: int) -> Rows:
        """`rows` without the positions from `width` on."""
        cut = {name: rows[name].narrow(axis, 0, width) for name, axis in self._axes.items()}
        return rows | cut | {name: rows[name].clamp(max=width) for name in self.masks if rows[name].ndim == 1}

    def _true_means_padding(self, name: str) -> bool:
        """The name says so, unless that reading would leave a row with no real element and the other would not."""
        mask = self.rows[name]
        if mask.ndim == 1 or (mask < 0).any():
            return mask.ndim > 1
        fits = {False: bool((mask != 0).flatten(1).any(1).all()), True: bool((mask == 0).flatten(1).any(1).all())}
        by_name = "pad" in name
        return by_name if fits[by_name] or not fits[not by_name] else not by_name

    def _read_mask(self, name: str) -> Tensor:
        mask = self.rows[name].cpu()
        if mask.ndim == 1:
            return torch.arange(self.width) < mask[:, None]
        return (mask.flatten(1) != 0) ^ self._inverted[name]

    def _write_mask(self, name: str, real: Tensor) -> Tensor:
        like = self.rows[name]
        if like.ndim == 1:
            return real.sum(1).to(like)
        if like.is_floating_point() and self._inverted[name] and like.max() <= 0:  # it is added to scores
            return torch.where(real, 0.0, float(like.min()) or -torch.inf).to(like)
        return (real ^ self._inverted[name]).to(like)


def take(rows: Rows, index: Tensor | slice | list[int]) -> Rows:
    return {name: value[index] for name, value in rows.items()}
