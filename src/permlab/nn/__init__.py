"""Models and their parts. Axes: B batch, N length, D width, H heads, E head width."""

from permlab.nn.attention import Attention
from permlab.nn.context import Context
from permlab.nn.embedding import InputEmbedding
from permlab.nn.masks import causal_mask, causal_near_mask, causal_window_mask, full_mask, near_mask, window_mask
from permlab.nn.models import DeepSets, SetTransformer, Transformer
from permlab.nn.pe.alibi import Alibi, DirectedAlibi, HardAlibi
from permlab.nn.pe.base import PositionalEncoding
from permlab.nn.pe.convolution import Convolution
from permlab.nn.pe.cope import Cope
from permlab.nn.pe.fire import Fire
from permlab.nn.pe.fox import ForgettingGate
from permlab.nn.pe.kerple import Kerple
from permlab.nn.pe.learned import Learned
from permlab.nn.pe.mlp_bias import MlpBias
from permlab.nn.pe.path import Path
from permlab.nn.pe.pope import Pope
from permlab.nn.pe.rope import Rope, XPos
from permlab.nn.pe.shaw import Shaw
from permlab.nn.pe.sinusoidal import Sinusoidal
from permlab.nn.pe.stick_breaking import StickBreaking
from permlab.nn.pe.t5 import T5Bias
from permlab.nn.pe.time2vec import Time2Vec
from permlab.nn.pe.transformer_xl import TransformerXL
from permlab.nn.pooling import ClassToken, DeepSetsPool, SetTransformerPool, last_pool, max_pool, mean_pool, sum_pool
from permlab.nn.positions import CoupledPositions, GridPositions, IndexPositions, RandomPositions, TimePositions
from permlab.nn.predictor import Predictor

__all__ = [
    "Alibi",
    "Attention",
    "ClassToken",
    "Context",
    "Convolution",
    "Cope",
    "CoupledPositions",
    "DeepSets",
    "DeepSetsPool",
    "DirectedAlibi",
    "Fire",
    "ForgettingGate",
    "GridPositions",
    "HardAlibi",
    "IndexPositions",
    "InputEmbedding",
    "Kerple",
    "Learned",
    "MlpBias",
    "Path",
    "Pope",
    "PositionalEncoding",
    "Predictor",
    "RandomPositions",
    "Rope",
    "SetTransformer",
    "SetTransformerPool",
    "Shaw",
    "Sinusoidal",
    "StickBreaking",
    "T5Bias",
    "Time2Vec",
    "TimePositions",
    "Transformer",
    "TransformerXL",
    "XPos",
    "causal_mask",
    "causal_near_mask",
    "causal_window_mask",
    "full_mask",
    "last_pool",
    "max_pool",
    "mean_pool",
    "near_mask",
    "sum_pool",
    "window_mask",
]
