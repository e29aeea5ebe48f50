"""A LightningModule, a LightningDataModule, metrics, a loss and schedules that work under any Trainer."""

from typing import TYPE_CHECKING

from permlab.lazy import lazy_names

if TYPE_CHECKING:
    from permlab.training.datamodule import TaskData
    from permlab.training.losses import BalancedCrossEntropy
    from permlab.training.metrics import NDCG, BalancedAccuracy, HitRate, MeanAUROC
    from permlab.training.module import Learner
    from permlab.training.schedules import WarmupConstant, WarmupCosine, WarmupDecay, WarmupLinear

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
__getattr__ = lazy_names(  # loading a trained model needs this package, and should not wait for Lightning
    __name__,
    {
        "datamodule": ["TaskData"],
        "losses": ["BalancedCrossEntropy"],
        "metrics": ["NDCG", "BalancedAccuracy", "HitRate", "MeanAUROC"],
        "module": ["Learner"],
        "schedules": ["WarmupConstant", "WarmupCosine", "WarmupDecay", "WarmupLinear"],
    },
)


def __dir__() -> list[str]:
    return __all__
