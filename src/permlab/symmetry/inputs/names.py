"""The usual names of a model's inputs. A name alone is seldom enough: `wavelength` holds no lengths."""

import re

import torch
from torch import Tensor

IGNORED_LABEL = -100  # torch's losses pass over it


def _has_word(name: str, pattern: str) -> bool:
    return any(re.fullmatch(pattern, word.lower()) for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name))


def is_usual_main(name: str) -> bool:
    return name in ("x", "src", "input", "inputs", "input_ids", "inputs_embeds", "tokens")


def says_lengths(name: str) -> bool:
    return _has_word(name, "(seq)?lens?|.*lengths?|valid")


def is_lengths(name: str, value: Tensor) -> bool:
    """A count for each row."""
    return says_lengths(name) and value.ndim <= 1 and value.dtype != torch.bool and not (value % 1).any()


def is_mask(name: str, value: Tensor) -> bool:
    """Zeros and ones, or zeros and what is added to attention scores to rule a position out."""
    return _has_word(name, ".*masks?|valid") and bool(((value == 0) | (value == 1) | (value < -1e3)).all())


def says_padding(name: str) -> bool:
    """Other masks may flag elements, as one for the loss does."""
    return bool(re.search("attention|pad|valid|len|^mask$", name))


def is_segments(name: str, value: Tensor) -> bool:
    """Which text of a pair each token belongs to."""
    return name in ("token_type_ids", "segment_ids") and value.ndim == 2 and not value.is_floating_point()


def is_positions(name: str, value: Tensor) -> bool:
    """The positions' own numbers. Coordinates under such a name belong to the elements."""
    return name == "position_ids" or (name == "positions" and value.ndim <= 2 and not (value % 1).any())


def is_labels(name: str, value: Tensor) -> bool:
    holds_ignored = value.dtype == torch.int64 and value.numel() > 0 and bool(value.min() == IGNORED_LABEL)
    return _has_word(name, "labels?|targets?|tags") or (holds_ignored and not ((value < 0) & (value > -100)).any())


def is_of_decoder(name: str) -> bool:
    return _has_word(name, "decoder")


def side_of(name: str) -> int:
    """0 for a source, 1 for what may be a decoder's input, and 2 for what a lone decoder may attend to."""
    if _has_word(name, "memory") or name.startswith("encoder_"):
        return 2
    return int(_has_word(name, "decoder|dec|tgt|trg"))


def is_pair_mask(name: str, value: Tensor) -> bool:
    """A (length, length) mask, by torch's own names for one."""
    return name in ("attn_mask", "src_mask", "tgt_mask") and value.ndim == 2 and len(value) == value.shape[1]


def is_part_of_model(name: str, value: Tensor) -> bool:
    """A table of positions, or a mask or bias that all rows share. A mask of each row's own may be a graph."""
    is_shared = value.ndim < 3 or (len(value) > 1 and bool((value == value[0]).all()))
    is_graph = _has_word(name, "adj.*|graphs?|edges?|neighbou?rs?")
    return is_shared and not is_graph and _has_word(name, "pe|pos|positional|cos|sin|freqs|.*masks?|bias")


def is_edge_list(name: str, value: Tensor, rows: int) -> bool:
    """Node numbers under a usual name, or in the shape (2, edges) in an example that has not two `rows`."""
    has_shape = value.ndim == 2 and len(value) == 2 and rows != 2
    return value.dtype == torch.int64 and (has_shape or bool(re.fullmatch("edges?(_?(index|list|idx))?|senders", name)))
