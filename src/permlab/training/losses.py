"""The loss that permlab adds, and whether a loss fits a task."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from permlab.errors import SettingError, describe
from permlab.spec import Spec
from permlab.training.metrics import mismatch_message

Loss = Callable[[Tensor, Tensor], Tensor]
_NOT_A_MEAN = "loss: it must give one number, the mean over the targets. Set `reduction: mean`."


class BalancedCrossEntropy(nn.Module):
    """Cross-entropy in which each class counts the same in all, however many of the training targets it has.

    Args:
        class_counts: How many training targets each class has.

    Example:
        >>> loss = training.BalancedCrossEntropy([900, 100])
        >>> loss(torch.zeros(1, 2), torch.tensor([1]))
        tensor(3.4657)
    """

    def __init__(self, class_counts: Sequence[int]) -> None:
        super().__init__()
        counts = torch.tensor(class_counts)
        self.weight: Tensor
        self.register_buffer("weight", counts.sum() / counts.count_nonzero() / counts.clamp(min=1), persistent=False)

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        # Torch's own mean would divide by each batch's weights, which undoes them in a batch of one class.
        return (nn.functional.cross_entropy(logits, target, reduction="none") * self.weight[target]).mean()


@torch.no_grad()
def check_loss(loss: Loss, spec: Spec) -> None:
    """It must give one number, which is lowest for right answers. Many losses take the wrong kind without a word."""
    if spec.regression:
        target = torch.tensor([-1.0, 0.5, 2.0])
        right, wrong = target, [target + 1, target - 1]
    else:
        target = torch.arange(2 if spec.outputs == 3 else 3) % spec.outputs  # so that no shapes agree by chance
        right = 5 * nn.functional.one_hot(target, spec.outputs).float()
        wrong = [-right] if spec.outputs > 1 else []
    try:
        least, *others = (loss(outputs, target) for outputs in (right, *wrong))
        sample = wrong[0] if wrong else right
        twice = loss(torch.cat([sample, sample]), torch.cat([target, target]))  # a sum would double
    except Exception as error:
        raise SettingError(mismatch_message("loss", spec, describe(error))) from error
    if not isinstance(least, Tensor) or least.ndim:
        raise SettingError(_NOT_A_MEAN)
    if not all(least + 1e-6 < other for other in others):
        raise SettingError(mismatch_message("loss", spec, "it is no lower for right answers than for wrong ones"))
    if others and not torch.isclose(twice, others[0], rtol=0.1):
        raise SettingError(_NOT_A_MEAN)
    if isinstance(loss, nn.NLLLoss):
        raise SettingError("loss: NLLLoss takes log-probabilities, and models give logits. Use loss=cross_entropy.")
