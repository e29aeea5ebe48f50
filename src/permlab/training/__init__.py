"""A LightningModule, a LightningDataModule, metrics, a loss and schedules that work under any Trainer."""

from permlab.training.learner import Learner
from permlab.training.losses import BalancedCrossEntropy
from permlab.training.metrics import NDCG, BalancedAccuracy, HitRate, MeanAUROC
from permlab.training.schedules import WarmupConstant, WarmupCosine, WarmupDecay, WarmupLinear
from permlab.training.task_data import TaskData

__all__ = [
    "NDCG",
    "BalancedAccuracy",
    "BalancedCrossEntropy",
    "HitRate",
    "Learner",
    "MeanAUROC",
    "TaskData",
    "WarmupConstant",
    "WarmupCosine",
    "WarmupDecay",
    "WarmupLinear",
]
