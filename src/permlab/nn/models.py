"""The built-in models. Each maps `inputs` and `valid` to (B, spec.outputs), or to (B, N, spec.outputs)."""

from collections.abc import Iterator

from torch import Tensor, nn

from permlab.errors import SettingError
from permlab.nn.embedding import InputEmbedding
from permlab.nn.encoder import Encoder, EncoderLayer
from permlab.nn.masks import Mask, full_mask
from permlab.nn.pe.base import PositionalEncoding
from permlab.nn.pooling import ClassToken, Pool, mean_pool
from permlab.nn.positions import IndexPositions
from permlab.nn.predictor import check_shape
from permlab.nn.set_blocks import ISAB, PMA, SAB
from permlab.spec import Spec


def _pooled(pool: Pool | None, hidden: Tensor, valid: Tensor) -> Tensor:
    if pool is None:
        return hidden
    pooled = pool(hidden, valid)
    check_shape("pool: it", pooled, {"batch": hidden.shape[0], "width": hidden.shape[2]})
    return pooled


class Transformer(nn.Module):
    """Embedding, encoder, pooling and a linear head. With the default parts it is a bag of words.

    Args:
        spec: The shape of the task.
        width: The model's width.
        heads: The number of attention heads.
        layers: The number of layers.
        feedforward: The inner width of the feed-forward blocks. By default twice `width`.
        dropout: The dropout rate after attention and after each feed-forward block.
        norm_first: Whether LayerNorm comes before each block, and not after it.
        activation: "relu", "gelu" or "silu".
        pe: The positional encoding. By default there is none.
        positions: A module that gives the positions. By default they are 0, 1, 2 and so on.
        mask: A function that says which keys each query may attend to.
        pool: A function of `hidden` and `valid` that gives one vector for each row.
        scalable_softmax: Whether each query's scores are multiplied by a trained factor times the log of its number of
            keys.

    Example:
        >>> spec = permlab.Spec(outputs=2, max_length=10, vocab_size=20)
        >>> model = nn.Predictor(nn.Transformer(spec, pe=nn.Alibi(), mask=nn.causal_mask), spec)
        >>> model(torch.randint(20, (8, 10))).shape
        torch.Size([8, 2])
    """

    def __init__(
        self,
        spec: Spec,
        *,
        width: int = 32,
        heads: int = 4,
        layers: int = 2,
        feedforward: int | None = None,
        dropout: float = 0.0,
        norm_first: bool = False,
        activation: str = "relu",
        pe: PositionalEncoding | None = None,
        positions: nn.Module | None = None,
        mask: Mask = full_mask,
        pool: Pool = mean_pool,
        scalable_softmax: bool = False,
    ) -> None:
        super().__init__()
        kind = getattr(positions, "position_kind", None)
        if kind and isinstance(pool, ClassToken) and not spec.per_element:
            raise SettingError(
                f"pool=cls adds a token that has no position under positions={kind}: choose another pool."
            )
        if kind in ("time", "coupled") and spec.coordinates != kind:
            raise SettingError(f"positions={kind} needs a task whose inputs hold them, with spec.coordinates={kind!r}.")
        self.embedding = InputEmbedding(spec, width)
        self.encoder = Encoder(
            [
                EncoderLayer(width, heads, feedforward or 2 * width, dropout, norm_first, activation, scalable_softmax)
                for _ in range(layers)
            ],
            PositionalEncoding() if pe is None else pe,
            IndexPositions() if positions is None else positions,
            mask,
        )
        self.norm = nn.LayerNorm(width) if norm_first else nn.Identity()  # it bounds the last residual sum
        self.pool = None if spec.per_element else pool
        self.head = nn.Linear(width, spec.outputs)

    def forward(self, inputs: Tensor, valid: Tensor, coordinates: Tensor | None = None) -> Tensor:
        hidden = self.encoder(self.embedding(inputs, valid), valid, self._class_token(), coordinates)
        return self.head(_pooled(self.pool, self.norm(hidden), valid))

    def trace(
        self, inputs: Tensor, valid: Tensor, coordinates: Tensor | None = None
    ) -> Iterator[tuple[Tensor, Tensor | None]]:
        """Yield the states (B, N, D) before the first layer and after each one, with that layer's attention weights."""
        hidden = self.embedding(inputs, valid)
        elements = slice(-valid.shape[1], None)  # without a class token
        for state, weights in self.encoder.trace(hidden, valid, self._class_token(), coordinates=coordinates):
            yield state[:, elements], None if weights is None else weights[..., elements, elements]

    def _class_token(self) -> Tensor | None:
        return self.pool.token if isinstance(self.pool, ClassToken) else None


class DeepSets(nn.Module):
    """`layers` linear layers on each element, a pooling, one hidden layer and the output (Zaheer et al., 2017).

    For an output at each element, the paper's equivariant layer replaces the pooling: Λx + Γ mean(x).

    Args:
        spec: The shape of the task.
        width: The model's width.
        layers: The number of linear layers on each element.
        pool: A function of `hidden` and `valid` that gives one vector for each row.

    Example:
        >>> spec = permlab.Spec(outputs=2, max_length=10, vocab_size=20)
        >>> model = nn.Predictor(nn.DeepSets(spec), spec)
        >>> model(torch.randint(20, (8, 10))).shape
        torch.Size([8, 2])
    """

    def __init__(self, spec: Spec, *, width: int = 32, layers: int = 4, pool: Pool = mean_pool) -> None:
        super().__init__()
        self.embedding = InputEmbedding(spec, width)
        self.element = nn.Sequential()
        for linear in [nn.Linear(width, width) for _ in range(layers - 1)]:
            nn.init.kaiming_normal_(linear.weight)  # torch's default would shrink the signal with each layer
            self.element.append(nn.ReLU()).append(linear)
        self.pool = None if spec.per_element else pool
        self.head = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, spec.outputs))
        self.whole = nn.Linear(width, width, bias=False) if spec.per_element else None

    def forward(self, inputs: Tensor, valid: Tensor) -> Tensor:
        hidden = self.element(self.embedding(inputs, valid))
        if self.whole is not None:
            hidden = hidden + self.whole(mean_pool(hidden, valid))[:, None]
        return self.head(_pooled(self.pool, hidden, valid))


class SetTransformer(nn.Module):
    """SAB layers, or ISAB ones if `inducing_points` is set, then PMA and a linear head (Lee et al., 2019).

    Args:
        spec: The shape of the task.
        width: The model's width.
        heads: The number of attention heads.
        layers: The number of layers.
        inducing_points: The number of ISAB's inducing points, or None for SAB.
        layer_norm: Whether the blocks have LayerNorm.

    Example:
        >>> spec = permlab.Spec(outputs=2, max_length=10, vocab_size=20)
        >>> model = nn.Predictor(nn.SetTransformer(spec), spec)
        >>> model(torch.randint(20, (8, 10))).shape
        torch.Size([8, 2])
    """

    def __init__(
        self,
        spec: Spec,
        *,
        width: int = 32,
        heads: int = 4,
        layers: int = 2,
        inducing_points: int | None = None,
        layer_norm: bool = True,
    ) -> None:
        super().__init__()
        self.embedding = InputEmbedding(spec, width)
        self.layers = nn.ModuleList(
            ISAB(width, heads, inducing_points, layer_norm) if inducing_points else SAB(width, heads, layer_norm)
            for _ in range(layers)
        )
        self.pool = None if spec.per_element else PMA(width, heads, layer_norm)
        self.head = nn.Linear(width, spec.outputs)

    def forward(self, inputs: Tensor, valid: Tensor) -> Tensor:
        hidden = self.embedding(inputs, valid)
        for layer in self.layers:
            hidden = layer(hidden, valid)
        return self.head(_pooled(self.pool, hidden, valid))
