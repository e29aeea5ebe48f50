"""Recognise a model's inputs by their usual names. Most checks look at the values too: `wavelength` has no lengths."""

import re

import torch
from torch import Tensor

IGNORED_LABEL = -100  # the default ignore_index of torch's losses
USUAL_MAIN_INPUTS = ("x", "src", "input", "inputs", "input_ids", "inputs_embeds", "tokens")

# The sequences of an encoder-decoder. The one with the lowest number is preferred as the main input.
SOURCE = 0
DECODER_INPUT = 1
MEMORY = 2


def _has_word(name: str, pattern: str) -> bool:
    """Return True if one word of a snake_case or camelCase name matches the pattern."""
    return any(re.fullmatch(pattern, word.lower()) for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name))


def suggests_lengths(name: str) -> bool:
    return _has_word(name, "(seq)?lens?|.*lengths?|valid")


def is_lengths(name: str, value: Tensor) -> bool:
    """Return True for an input that holds each row's length."""
    return suggests_lengths(name) and value.ndim <= 1 and value.dtype != torch.bool and not (value % 1).any()


def is_mask(name: str, value: Tensor) -> bool:
    """Return True for a mask of zeros and ones, or an additive one of zeros and large negative numbers."""
    return _has_word(name, ".*masks?|valid") and bool(((value == 0) | (value == 1) | (value < -1e3)).all())


def suggests_padding(name: str) -> bool:
    """Return True for the name of a padding mask. Other masks, such as `loss_mask`, may flag real elements."""
    return bool(re.search("attention|pad|valid|len|^mask$", name))


def is_segments(name: str, value: Tensor) -> bool:
    """Return True for an input that says which text of a pair each token belongs to."""
    return name in ("token_type_ids", "segment_ids") and value.ndim == 2 and not value.is_floating_point()


def is_positions(name: str, value: Tensor) -> bool:
    """Return True for position indices, and False for coordinates, which move with their elements."""
    return name == "position_ids" or (name == "positions" and value.ndim <= 2 and not (value % 1).any())


def is_labels(name: str, value: Tensor) -> bool:
    """Return True for an input that is named like labels, or whose only negative value is the ignored label."""
    has_ignored_labels = value.dtype == torch.int64 and value[value < 0].unique().tolist() == [IGNORED_LABEL]
    return has_ignored_labels or _has_word(name, "labels?|targets?|tags")


def is_of_decoder(name: str) -> bool:
    return _has_word(name, "decoder")


def sequence_of(name: str) -> int:
    """Return the sequence that an input seems to belong to: SOURCE, DECODER_INPUT or MEMORY."""
    if _has_word(name, "memory") or name.startswith("encoder_"):
        return MEMORY
    return DECODER_INPUT if _has_word(name, "decoder|dec|tgt|trg") else SOURCE


def is_pair_mask(name: str, value: Tensor) -> bool:
    """Return True for a (length, length) attention mask under one of torch's names for it."""
    return name in ("attn_mask", "src_mask", "tgt_mask") and value.ndim == 2 and len(value) == value.shape[1]


def is_part_of_model(name: str, value: Tensor) -> bool:
    """Return True for a position table, mask or bias that all rows share. A mask for each row may be a graph."""
    is_shared = value.ndim < 3 or (len(value) > 1 and bool((value == value[0]).all()))
    is_graph = _has_word(name, "adj.*|graphs?|edges?|neighbou?rs?")
    return is_shared and not is_graph and _has_word(name, "pe|pos|positional|cos|sin|freqs|.*masks?|bias")


def is_edge_list(name: str, value: Tensor, rows: int) -> bool:
    """Return True for node indices under a usual name, or in the shape (2, edges) unless the example has 2 `rows`."""
    has_shape = value.ndim == 2 and len(value) == 2 and rows != 2
    has_name = bool(re.fullmatch("edges?(_?(index|list|idx))?|senders", name))
    return value.dtype == torch.int64 and (has_shape or has_name)
