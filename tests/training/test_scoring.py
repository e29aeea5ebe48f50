import math

import pytest
import torch
from catalogue import lively, model_of

from permlab import Batch, Spec
from permlab.data import DataSettings, Sorted
from permlab.scoring.objective import objective_of
from permlab.training.outputs import residuals_of, shuffled, tie_broken_outputs
from permlab.training.run_callbacks import Plateau
from permlab.training.task_metrics import TaskMetrics


def metrics_of(spec, outputs, target):
    metrics = TaskMetrics(spec)
    metrics.update(outputs, target)
    return {name: value for name, value in metrics.scores().items() if name != "loss"}


def test_a_loss_that_is_nan_is_not_dropped():
    metrics = TaskMetrics(Spec(outputs=2, max_length=2, vocab_size=2))
    metrics.update(torch.tensor([[0, 1], [torch.nan, 0]]), torch.tensor([0, 1]))
    assert math.isnan(metrics.scores()["loss"])


def test_accuracy_counts_rows_and_balanced_accuracy_classes():
    spec, target = Spec(outputs=3, max_length=2, vocab_size=2), torch.tensor([0] * 9 + [1])
    outputs = torch.tensor([[0.9, 0.2, 0.1]] * 9 + [[0.1, 0.2, 0.9]])
    assert metrics_of(spec, outputs, target) == {"accuracy": 0.9, "balanced_accuracy": 0.5}
    assert objective_of(spec).chance(target) == 0.9


def test_regression():
    spec, target = (
        Spec(outputs=1, max_length=2, features=1, regression=True, target_scale=7),
        torch.tensor([1.0, 2, 9]),
    )
    assert metrics_of(spec, torch.tensor([[2.0], [2], [4]]), target) == {"mae": 2}
    assert objective_of(spec).chance(target) == pytest.approx(8 / 3)


@torch.no_grad()
def test_rounding_cannot_lift_a_blind_model_over_its_ceiling():
    model, (test,) = model_of(Sorted().spec).eval(), Sorted().splits(DataSettings(test_rows=600)).test
    head = model.model.head
    head.weight[1], head.bias[1] = head.weight[0] + 1e-7 * torch.randn(32), head.bias[0]
    rounded, settled = model(test.inputs).argmax(1), tie_broken_outputs(model, test).argmax(1)
    assert not rounded[::2].equal(rounded[1::2]) and settled[::2].equal(settled[1::2])


def test_reordering_leaves_the_padding():
    inputs = torch.tensor([[1, 2, 3, 4, 5, 0], [0, 6, 7, 0, 8, 0]])
    batch = Batch(inputs, inputs > 0, torch.zeros(2))
    mixed = shuffled(batch).inputs
    assert (
        (mixed > 0).equal(batch.valid) and mixed.sort(1).values.equal(inputs.sort(1).values) and not mixed.equal(inputs)
    )


@pytest.mark.parametrize("per_element", [False, True])
@pytest.mark.parametrize(
    ("pe", "sees"), [("none", []), ("alibi", ["permutation"]), ("rope", ["permutation", "reversal"])]
)
def test_residuals_are_zero_where_a_model_is_blind(pe, sees, per_element):
    model = lively(model_of(Spec(outputs=3, max_length=6, vocab_size=9, per_element=per_element), pe=pe))
    inputs = torch.tensor([[1, 2, 3, 4, 5, 0], [0, 6, 7, 0, 8, 0]])
    residuals = residuals_of(model, Batch(inputs, inputs > 0, inputs % 3 if per_element else torch.zeros(2)))
    assert [name for name in ("permutation", "reversal") if residuals[f"symmetry/{name}_residual"] > 1e-9] == sees


def test_a_falling_loss_keeps_training_going_but_the_best_score_is_kept():
    plateau = Plateau(validations=6)
    best = [
        plateau.observe(score, loss, step, 6)
        for step, (score, loss) in enumerate([(0.9, 1), (0.8, 0.5), (0.8, 0.6), (0.9, 0.7)], 1)
    ]
    assert (best, plateau.stale) == ([True, False, False, True], 2)
