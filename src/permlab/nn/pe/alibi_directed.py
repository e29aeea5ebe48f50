from torch import Tensor

from permlab.nn.pe.alibi import Alibi


class DirectedAlibi(Alibi):
    """ALiBi plus 0.5 · m where the key comes before the query, so that left and right differ.

    Symmetry left: none.

    Example:
        >>> spec = permlab.Spec(outputs=2, max_length=10, vocab_size=20)
        >>> model = nn.Transformer(spec, pe=nn.DirectedAlibi())
    """

    takes_blocks = True
    takes_positions = ("time", "coupled")

    def distances(self, offsets: Tensor) -> Tensor:
        return offsets.abs() - 0.5 * (offsets < 0)
