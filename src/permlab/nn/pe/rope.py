import math
from typing import ClassVar

import torch
from torch import Tensor

from permlab.errors import SettingError
from permlab.nn.context import Context
from permlab.nn.pe.angles import angles_of, frequencies
from permlab.nn.pe.base import PositionalEncoding, head_width
from permlab.nn.shortcuts import is_known_true
from permlab.settings import check_limits
from permlab.spec import Spec

_YARN_FAST, _YARN_SLOW = 32, 1  # turns within the training length


class Rope(PositionalEncoding):
    """Turns pair k of each query and key by the angle i · θ_k, where θ_k = base^(−2k/E) (Su et al., 2021).

    `pairs` is "adjacent" for columns (2k, 2k + 1), as in the paper, or "halves" for (k, k + E/2).

    - `share` turns only r = share · E columns. They are the first r, at base^(−2k/r), as in GPT-J. With
      `keep_frequencies` they are the fastest pairs, at θ_k (p-RoPE; Barbero et al., 2025).
    - `skip_every` = k leaves layer l unturned if (l + 1) mod k = 0, as in SmolLM3.
    - `stretch` acts on a row that is s > 1 times as long as `max_positions`, and never in training. "linear" divides
      θ_k by s (Chen et al., 2023), "ntk" multiplies the base by s^(r/(r−2)), and "yarn" divides only the slow θ_k and
      sharpens the scores (Peng et al., 2024). Unlike in those papers, s is each row's own, and no tuning follows.

    On a grid, the first half of the pairs turn by x θ_k and the others by y θ_k, each with the faster half of the θ_k.
    Symmetry left: none.

    Args:
        width: The model's width.
        heads: The number of attention heads.
        base: The base of the frequencies. A larger one gives longer wavelengths.
        pairs: Which columns are turned together.
        share: The share of each head's columns that are turned.
        keep_frequencies: Whether a share keeps the frequencies of the whole head.
        skip_every: Every so many layers are left unturned.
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
                f"pe=rope turns pairs of columns, but model.width={width} over model.heads={heads} gives the "
                f"odd head width {columns}: change either to make it even."
            )
        self.turned = 2 * int(share * columns / 2 + 1e-9)
        if not self.turned:
            raise SettingError(f"pe.share={share} of a head's {columns} columns is less than one pair: raise it.")
        if stretch and (max_positions or 0) < (spec.max_length if spec else 1):
            raise SettingError("pe.stretch needs pe.max_positions to be at least the longest training row's length.")
        if stretch:  # it goes by how far the index passes that of training
            vars(self)["takes_positions"] = ()
        self.base, self.pairs, self.keep_frequencies = base, pairs, keep_frequencies
        self.skip_every, self.stretch, self.max_positions = skip_every, stretch, max_positions

    def encode_qk(self, query: Tensor, key: Tensor, context: Context) -> tuple[Tensor, Tensor]:
        if self.skip_every and (context.layer + 1) % self.skip_every == 0:
            return query, key
        columns = query.shape[-1]
        span = columns if self.keep_frequencies else self.turned  # the columns that are arranged in pairs
        rates, size = self._stretched(frequencies(span, self.base, query, context.positions), context.positions)
        if self.turned < span:
            rates = rates * (torch.arange(span // 2, device=query.device) < self.turned // 2)
        if context.positions.ndim == 3:
            if span % 4 or self.turned < span:
                raise SettingError("On a grid, pe=rope turns all of a multiple of 4 columns: change the head's width.")
            angles = angles_of(context.positions[:, None], rates[: span // 4]).flatten(-2)
        else:
            angles = angles_of(context.positions[:, None], rates)
        cosines, sines = ((wave * size).to(query.dtype) for wave in (angles.cos(), angles.sin()))
        axis, shape = (-1, (-1, 2)) if self.pairs == "adjacent" else (-2, (2, -1))
        straight = torch.stack([cosines, cosines], axis).flatten(-2)  # (B, 1, N, span)
        across = torch.stack([-sines, sines], axis).flatten(-2)  # (B, 1, N, span)
        # A small matrix swaps the two columns of each pair faster than strided slices do.
        identity = torch.eye(span, dtype=query.dtype, device=query.device)
        swap = identity.unflatten(-1, shape).flip(axis).flatten(-2)

        def turn(values: Tensor) -> Tensor:
            paired = values if span == columns else values[..., :span]
            turned = paired * straight + (paired @ swap) * across
            return turned if span == columns else torch.cat([turned, values[..., span:]], -1)

        return turn(query), turn(key)

    def _stretched(self, rates: Tensor, positions: Tensor) -> tuple[Tensor, Tensor | float]:
        """The frequencies, for each row if they are stretched, and what cosines and sines are multiplied by."""
        if not (self.stretch and self.max_positions) or is_known_true(positions < self.max_positions):
            return rates, 1.0
        factor = ((positions.amax(1).to(rates.dtype) + 1) / self.max_positions).clamp(min=1)[:, None, None, None]
        pair, columns = torch.arange(len(rates)).to(rates), 2 * len(rates)
        if self.stretch == "linear":
            return rates / factor, 1.0
        if self.stretch == "ntk":
            return rates * factor ** (-2 * pair / max(1, columns - 2)), 1.0
        fast, slow = (
            columns * math.log(self.max_positions / (2 * math.pi * turns)) / (2 * math.log(max(self.base, 1.001)))
            for turns in (_YARN_FAST, _YARN_SLOW)
        )
        low, high = max(math.floor(fast), 0), min(math.ceil(slow), columns - 1)
        slowness = ((pair - low) / max(high - low, 0.001)).clamp(0, 1)
        return rates * (1 - slowness + slowness / factor), 0.1 * factor.log() + 1
