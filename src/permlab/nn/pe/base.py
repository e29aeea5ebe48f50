"""The hooks through which every positional encoding acts, and the softmax that they use by default."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from permlab.errors import SettingError
from permlab.nn.context import Context
from permlab.nn.masks import ALL
from permlab.nn.shortcuts import is_known_on_cpu
from permlab.settings import Limit

_ROW_HOOKS = ("encode_input", "encode_row", "encode_qk")
_PAIR_HOOKS = ("encode_bias", "encode_scores", "encode_weights", "encode_output")


def head_width(width: int, heads: int) -> int:
    """Return the width of one head, after checking that `heads` divides `width`."""
    Limit(whole=(1, 2**16), divides="width").check("model.heads", heads, {"width": width})
    return width // heads


class PositionalEncoding(nn.Module):
    """The base class of all PEs. Its hooks change nothing, so by itself it is `pe=none`.

    Override the hooks that your scheme needs. Symmetry left: every reordering.

    Example:
        >>> class Recency(nn.PositionalEncoding):
        ...     def encode_bias(self, like, context):
        ...         return -context.offsets[:, None].abs().log1p()

    Attributes:
        takes_blocks: Whether, on long rows, the hooks for the bias, the scores, the weights and the output may be
            called for a block of Q queries and K keys at a time. Each class that defines such a hook must set it.
        takes_positions: The kinds of positions from the data for which the formula holds, out of "time", "coupled"
            and "grid". It is not inherited.
    """

    takes_blocks: ClassVar[bool] = True
    takes_positions: ClassVar[tuple[str, ...]] = ("time", "coupled", "grid")

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.takes_positions = vars(cls).get("takes_positions", ())

        # A misspelt hook would never be called, and the run would pass for one with a PE.
        hooks = [name for name in vars(PositionalEncoding) if name.startswith("encode_")]
        mistakes = [name for name in dir(cls) if name.startswith("encode") and name not in hooks]
        if cls.forward is not PositionalEncoding.forward:
            mistakes.append("forward")
        if mistakes:
            raise SettingError(f"{cls.__name__}.{mistakes[0]} is not a hook: use {', '.join(hooks)}.")

        nearest = next(each for each in map(vars, cls.__mro__) if each.keys() & {"encode_bias", "encode_bias_factors"})
        if "encode_bias" not in nearest and cls.encode_bias is not PositionalEncoding.encode_bias:
            raise SettingError(
                f"{cls.__name__} has new encode_bias_factors and inherits another encode_bias, so short and long rows "
                "would get different biases. Define encode_bias too."
            )

    def forward(self, hidden: Tensor, positions: Tensor, context: Context | None = None) -> Tensor:
        # Going through a module call lets the audit name the PE as the layer in which order comes in.
        context = context or Context(positions, positions.new_ones(1, 1, 1, 1).bool())
        shape = hidden.shape
        for hook, argument in (("encode_input", positions), ("encode_row", context)):
            hidden = getattr(self, hook)(hidden, argument)
            if getattr(hidden, "shape", None) != shape:
                raise SettingError(f"pe: {hook} must return the shape that it gets, {tuple(shape)}.")
        return hidden

    def overrides(self, *hooks: str) -> bool:
        """Return True if this PE replaces any of the named hooks."""
        return any(
            hook in self.__dict__ or getattr(type(self), hook) is not getattr(PositionalEncoding, hook)
            for hook in hooks
        )

    def can_take_blocks(self) -> bool:
        """Return True if each class with a hook for pairs sets `takes_blocks`, and no subclass replaces its methods."""
        if not self.overrides(*_PAIR_HOOKS):
            return self.takes_blocks
        if not all(namespace.get("takes_blocks") for namespace in self._namespaces() if namespace.keys() & _PAIR_HOOKS):
            return False
        return self.takes_blocks and self._no_subclass_replaces_methods("takes_blocks")

    def has_bias_factors(self) -> bool:
        """Return True if a class defines `encode_bias_factors`, and no subclass of it may have changed the bias."""
        return self.overrides("encode_bias_factors") and self._no_subclass_replaces_methods("encode_bias_factors")

    def checked_bias_factors(self, like: Tensor, context: Context) -> tuple[Tensor, Tensor] | None:
        """Call `encode_bias_factors`, and refuse shapes that would broadcast into a wrong bias."""
        factors = self.encode_bias_factors(like, context)
        is_pair = isinstance(factors, tuple | list) and len(factors) == 2 and all(each.ndim == 4 for each in factors)
        if factors is not None and not (is_pair and factors[0].shape[2:] == factors[1].shape[2:]):
            found = tuple(factors.shape) if isinstance(factors, Tensor) else [tuple(each.shape) for each in factors]
            raise SettingError(
                f"pe: encode_bias_factors must return two tensors of (B, H, N, R), but returned {found}."
            )
        return factors

    def _namespaces(self) -> list[Mapping[str, Any]]:
        return [vars(self), *map(vars, type(self).__mro__)]

    def _no_subclass_replaces_methods(self, attribute: str) -> bool:
        """Return False if a subclass of the class that sets `attribute` replaces a method that could act on pairs."""
        namespaces = self._namespaces()
        owner = next(index for index, namespace in enumerate(namespaces) if attribute in namespace)
        methods = {name for namespace in namespaces[owner:] for name, each in namespace.items() if callable(each)}
        replaced = methods.intersection(name for namespace in namespaces[:owner] for name in namespace)
        return not replaced - {*dir(nn.Module), *_ROW_HOOKS}

    def encode_input(self, hidden: Tensor, positions: Tensor) -> Tensor:
        """Change the embedded elements (B, N, D), once, before the first layer."""
        return hidden

    def encode_row(self, hidden: Tensor, context: Context) -> Tensor:
        """Change the embedded elements again, with the context that says which are real. Use it to mix neighbours."""
        return hidden

    def encode_qk(self, query: Tensor, key: Tensor, context: Context) -> tuple[Tensor, Tensor]:
        """Change the queries and keys (B, H, N, E)."""
        return query, key

    def encode_bias(self, like: Tensor, context: Context) -> Tensor | None:
        """Return a bias to add to the scores (B, H, Q, K). `like` is an empty tensor (B, H, Q, 0) of their type."""
        if not self.overrides("encode_bias_factors"):
            return None
        # The terms may be large and cancel, so they need at least float32.
        shape = (*like.shape[:2], context.positions.shape[1], 0)
        whole = like.new_empty(shape, dtype=torch.promote_types(like.dtype, torch.float32))
        factors = self.checked_bias_factors(whole, replace(context, allowed=context.pairs, queries=ALL, keys=ALL))
        if factors is None:
            raise SettingError("pe: encode_bias_factors may return None only if the class also defines encode_bias.")
        query_factors, key_factors = (each.to(whole.dtype) for each in factors)
        with torch.autocast(like.device.type, enabled=False):
            return (query_factors[..., context.queries, :] @ key_factors[..., context.keys, :].mT).to(like.dtype)

    def encode_bias_factors(self, like: Tensor, context: Context) -> tuple[Tensor, Tensor] | None:
        """Return a bias of low rank as two tensors a and b, each (B, H, N, R) for the whole row. The bias is a @ b.mT.

        Attention then needs no N × N tensor, even if the bias is trained. If the bias has this form only in some
        cases, such as when `context.is_causal`, define `encode_bias` too, and return None in the others.
        """
        return None

    def encode_scores(self, scores: Tensor, query: Tensor, context: Context) -> Tensor:
        """Change the scores (B, H, N, N), which are divided by √E and not yet masked. By default, add the bias."""
        bias = self.encode_bias(scores.detach()[..., :0], context)
        return scores if bias is None else scores + bias

    def encode_weights(self, scores: Tensor, context: Context) -> Tensor:
        """Turn the scores into weights (B, H, N, N), which must be zero where `context.allowed` is false."""
        allowed = context.allowed
        # A bias may hide keys with −∞. If it hides all that a query may see, masked keys must not get the weight.
        if self.overrides("encode_bias", "encode_scores") and not is_known_on_cpu(scores.detach().amin() > -torch.inf):
            allowed = allowed & ~scores.isneginf()
        return masked_softmax(scores, allowed)

    def encode_output(self, output: Tensor, weights: Tensor, context: Context) -> Tensor:
        """Change the heads' outputs (B, H, N, E), given the attention weights (B, H, N, N)."""
        return output


def _softmax(scores: Tensor) -> Tensor:
    if scores.is_cpu and not torch.compiler.is_compiling() and scores.shape[-1] < 16:
        # The CPU kernel is several times slower along a last axis that is shorter than one vector register.
        return scores.movedim(-1, 0).softmax(0).movedim(0, -1).contiguous()
    return scores.softmax(-1)


def masked_softmax(scores: Tensor, allowed: Tensor) -> Tensor:
    """Softmax over the allowed keys. A query with no allowed key gets zeros, not NaN."""
    if is_known_on_cpu(allowed):
        return _softmax(scores)
    # A finite fill value keeps a query with no key free of NaN. Its weights are then multiplied by zero.
    weights = _softmax(scores.masked_fill(~allowed, torch.finfo(scores.dtype).min))
    has_key = allowed.any(-1, keepdim=True)
    return weights if is_known_on_cpu(has_key) else weights * has_key
