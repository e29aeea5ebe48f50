"""Rotary encodings: RoPE and xPos."""

import math
from typing import ClassVar

import torch
from torch import Tensor

from permlab.errors import SettingError
from permlab.nn.context import Context
from permlab.nn.pe.base import PositionalEncoding, head_width
from permlab.nn.pe.sinusoidal import angles_of, frequencies
from permlab.nn.shortcuts import is_known_true
from permlab.settings import check_limits
from permlab.spec import Spec

_YARN_TURNS = (32, 1)  # within the training length, a fast pair makes more turns, and a slow pair fewer


class Rope(PositionalEncoding):
    """Rotates pair k of each query and key by the angle i · θ_k, where θ_k = base^(−2k/E) (Su et al., 2021).

    `pairs` is "adjacent" for columns (2k, 2k + 1), as in the paper, or "halves" for (k, k + E/2).

    - `share` rotates only r = share · E columns. They are the first r, at base^(−2k/r), as in GPT-J. With
      `keep_frequencies` they are the fastest pairs, at θ_k (p-RoPE; Barbero et al., 2025).
    - `skip_every` = k leaves layer l unrotated if (l + 1) mod k = 0, as in SmolLM3.
    - `stretch` acts on a row that is s > 1 times as long as `max_positions`, and never in training. "linear" divides
      θ_k by s (Chen et al., 2023), "ntk" multiplies the base by s^(r/(r−2)), and "yarn" divides only the slow θ_k and
      sharpens the scores (Peng et al., 2024). Unlike in those papers, s is each row's own, and no tuning follows.

    On a grid, the first half of the pairs rotate by x θ_k and the others by y θ_k, each with the faster θ_k.
    Symmetry left: none.

    Args:
        width: The model's width.
        heads: The number of attention heads.
        base: The base of the frequencies. A larger one gives longer wavelengths.
        pairs: Which columns are rotated together.
        share: The share of each head's columns that are rotated.
        keep_frequencies: Whether a share keeps the frequencies of the whole head.
        skip_every: Leave every layer unrotated whose number, counted from 1, is a multiple of this.
        stretch: "linear", "ntk", "yarn" or None.
        max_positions: The training length, which `stretch` needs.
        spec: The task's shape, against which `max_positions` is checked.

    Example:
        >>> spec = permlab.Spec(outputs=2, max_length=10, vocab_size=20)
        >>> model = nn.Transformer(spec, pe=nn.Rope(width=32, heads=4))
    """

    takes_positions: ClassVar[tuple[str, ...]] = ("time", "coupled", "grid")

    def __init__(
        self,
        width: int,
        heads: int,
        base: float = 10000.0,
        pairs: str = "adjacent",
        share: float = 1.0,
        keep_frequencies: bool = False,
        skip_every: int | None = None,
        stretch: str | None = None,
        max_positions: int | None = None,
        spec: Spec | None = None,
    ) -> None:
        super().__init__()
        check_limits("pe/rope", pairs=pairs, stretch=stretch, share=share)
        columns = head_width(width, heads)
        if columns % 2:
            raise SettingError(
                f"pe=rope rotates pairs of columns, but model.width={width} over model.heads={heads} gives the "
                f"odd head width {columns}: change either to make it even."
            )
        self.rotated = 2 * int(share * columns / 2 + 1e-9)
        if not self.rotated:
            raise SettingError(f"pe.share={share} of a head's {columns} columns is less than one pair: raise it.")
        if stretch and (max_positions or 0) < (spec.max_length if spec else 1):
            raise SettingError("pe.stretch needs pe.max_positions to be at least the longest training row's length.")
        if stretch:  # stretching compares an index with the training length
            vars(self)["takes_positions"] = ()
        self.base = base
        self.pairs = pairs
        self.keep_frequencies = keep_frequencies
        self.skip_every = skip_every
        self.stretch = stretch
        self.max_positions = max_positions

    def encode_qk(self, query: Tensor, key: Tensor, context: Context) -> tuple[Tensor, Tensor]:
        if self.skip_every and (context.layer + 1) % self.skip_every == 0:
            return query, key
        columns = query.shape[-1]
        span = columns if self.keep_frequencies else self.rotated  # the columns that are arranged in pairs
        cosines, sines = self._cosines_and_sines(span, query, context.positions)

        # Columns are unflattened to `shape`, in which `axis` runs over the two columns of a pair.
        axis, shape = (-1, (-1, 2)) if self.pairs == "adjacent" else (-2, (2, -1))
        straight = torch.stack([cosines, cosines], axis).flatten(-2)  # (B, 1, N, span)
        across = torch.stack([-sines, sines], axis).flatten(-2)  # (B, 1, N, span)
        # A small matrix swaps the two columns of each pair faster than strided slices do.
        identity = torch.eye(span, dtype=query.dtype, device=query.device)
        swap = identity.unflatten(-1, shape).flip(axis).flatten(-2)

        def rotate(values: Tensor) -> Tensor:
            paired = values if span == columns else values[..., :span]
            rotated = paired * straight + (paired @ swap) * across
            return rotated if span == columns else torch.cat([rotated, values[..., span:]], -1)

        return rotate(query), rotate(key)

    def _cosines_and_sines(self, span: int, like: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Return both for each pair among `span` columns, as (B, 1, N, span / 2) in the type of `like`."""
        rates, amplitude = self._stretched(frequencies(span, self.base, like, positions), positions)
        if self.rotated < span:
            rates = rates * (torch.arange(span // 2, device=like.device) < self.rotated // 2)
        if positions.ndim == 3:
            if span % 4 or self.rotated < span:
                raise SettingError(
                    "On a grid, pe=rope must rotate a multiple of 4 columns, without pe.keep_frequencies: change "
                    "model.width, model.heads or pe.share."
                )
            angles = angles_of(positions[:, None], rates[: span // 4]).flatten(-2)
        else:
            angles = angles_of(positions[:, None], rates)
        return (angles.cos() * amplitude).to(like.dtype), (angles.sin() * amplitude).to(like.dtype)

    def _stretched(self, rates: Tensor, positions: Tensor) -> tuple[Tensor, Tensor | float]:
        """Return the frequencies, which stretching makes differ by row, and a factor for the cosines and sines."""
        if not (self.stretch and self.max_positions) or is_known_true(positions < self.max_positions):
            return rates, 1.0
        lengths = positions.amax(1).to(rates.dtype) + 1
        factor = (lengths / self.max_positions).clamp(min=1)[:, None, None, None]
        pair = torch.arange(len(rates)).to(rates)
        columns = 2 * len(rates)
        if self.stretch == "linear":
            return rates / factor, 1.0
        if self.stretch == "ntk":
            return rates * factor ** (-2 * pair / max(1, columns - 2)), 1.0

        # YaRN leaves the fast pairs alone, divides the slow ones by the factor, and blends those in between.
        fast, slow = (
            columns * math.log(self.max_positions / (2 * math.pi * turns)) / (2 * math.log(max(self.base, 1.001)))
            for turns in _YARN_TURNS
        )
        low = max(math.floor(fast), 0)
        high = min(math.ceil(slow), columns - 1)
        slowness = ((pair - low) / max(high - low, 0.001)).clamp(0, 1)
        return rates * (1 - slowness + slowness / factor), 0.1 * factor.log() + 1


class XPos(Rope):
    """RoPE, with pair k's score multiplied by ζ_k^((i − j)/`scale`), ζ_k = (2k + 0.4E)/(1.4E) (Sun et al., 2023).

    The paper is causal: for a later key the factor grows with the distance. Symmetry left: none.

    Args:
        width: The model's width.
        heads: The number of attention heads.
        base: The base of the frequencies. A larger one gives longer wavelengths.
        scale: The distance over which a pair's score decays by ζ_k.

    Example:
        >>> spec = permlab.Spec(outputs=2, max_length=10, vocab_size=20)
        >>> model = nn.Transformer(spec, pe=nn.XPos(width=32, heads=4))
    """

    takes_positions = ("coupled",)

    def __init__(self, width: int, heads: int, base: float = 10000.0, scale: float = 512.0) -> None:
        super().__init__(width, heads, base)
        self.scale = scale

    def encode_qk(self, query: Tensor, key: Tensor, context: Context) -> tuple[Tensor, Tensor]:
        query, key = super().encode_qk(query, key, context)
        columns = query.shape[-1]
        dtype = torch.promote_types(query.dtype, torch.float32)
        decays = (torch.arange(0, columns, 2, dtype=dtype, device=query.device) + 0.4 * columns) / (1.4 * columns)
        centred = context.positions - context.positions.amax(1, keepdim=True) // 2  # keeps the powers small
        factors = decays.repeat_interleave(2) ** (centred[:, None, :, None].to(dtype) / self.scale)  # (B, 1, N, E)
        return (query * factors).to(query.dtype), (key / factors).to(key.dtype)
