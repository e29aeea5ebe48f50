"""Features against plain loops, and the standard orders."""

import itertools
from collections import Counter

import numpy as np
import pytest
import torch
from catalogue import lively, model_of
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import permlab
from permlab.data.usual_order import usual_ranks
from permlab.nn.wrappers import Twin
from permlab.verdict import Rows, Screening, series, tokens
from permlab.verdict.fitting import _fit_on_distinct_rows
from permlab.verdict.learner_rows import sort_by_channel, sort_by_usual_order, sort_by_value

SOURCE = np.random.default_rng(0)
LISTS = [SOURCE.integers(5, size=SOURCE.integers(1, 9)).tolist() for _ in range(40)]
LENGTHS = np.array(list(map(len, LISTS)))
ROWS = Rows(LENGTHS, np.concatenate(LISTS)[:, None], SOURCE.integers(4, size=(LENGTHS.sum(), 2)) / 3)


@pytest.mark.parametrize(
    ("feature", "keys"),
    [
        (tokens.neighbours, itertools.pairwise),
        (tokens.triples, lambda row: zip(row, row[1:], row[2:], strict=False)),
        (tokens.first, lambda row: row[:1]),
        (
            tokens.neighbours_by_zone,
            lambda row: [(12 * i // len(row), *row[i - 1 : i + 1]) for i in range(1, len(row))],
        ),
        (tokens.ends, lambda row: [(0, row[0]), (1, row[-1])]),
        (tokens.places, lambda row: [*enumerate(row), *((place - len(row), each) for place, each in enumerate(row))]),
        (tokens.precedence, lambda row: itertools.combinations(dict.fromkeys(row), 2)),
        (tokens.overtaking, lambda row: set(itertools.combinations(row, 2))),
    ],
)
def test_counts_of_tokens(feature, keys):
    matrix, tallies = feature(ROWS, 30).toarray(), [Counter(keys(row)) for row in LISTS]
    products = [[sum(count * other[key] for key, count in tally.items()) for other in tallies] for tally in tallies]
    assert (matrix @ matrix.T).tolist() == products  # the same, whatever the order of the columns


@pytest.mark.parametrize("order", [sort_by_usual_order, sort_by_value, sort_by_channel])
def test_a_standard_order_hides_a_test_rows_own(order):
    kept, shuffled = (order(rows, 30) for rows in (ROWS, ROWS.shuffled(SOURCE, first=30)))
    part = "codes" if order is sort_by_usual_order else "values"
    assert np.array_equal(getattr(kept, part), getattr(shuffled, part))
    assert not np.array_equal(getattr(ROWS, part), getattr(ROWS.shuffled(SOURCE, first=30), part))


def test_the_distribution_of_values_is_exactly_blind():
    assert np.array_equal(series.distribution(ROWS, 30), series.distribution(ROWS.shuffled(SOURCE, first=30), 30))


def test_a_private_order_is_recovered_from_few_rows():
    aisles = SOURCE.permutation(50)
    rows = [aisles[np.sort(SOURCE.choice(50, 5, replace=False))] for _ in range(30)]
    ranks = usual_ranks(np.concatenate(rows), np.full(30, 5), 50)
    assert all((np.diff(ranks[row]) > 0).all() for row in rows)


def test_a_few_stray_rows_do_not_hide_a_private_order():
    aisles = SOURCE.permutation(60)
    rows = [aisles[np.sort(SOURCE.choice(60, 8, replace=False))] for _ in range(200)]
    ranks = usual_ranks(np.concatenate([*rows, *(row[::-1] for row in rows[:3])]), np.full(203, 8), 60)
    assert all((np.diff(ranks[row]) > 0).all() for row in rows)


def test_rows_that_are_sorted_by_one_field_stay_so():
    fields = np.stack(
        [SOURCE.integers(12, size=(100, 5)), 12 + np.sort(SOURCE.random((100, 40)).argsort()[:, :5])], -1
    ).reshape(-1, 2)
    rows = Rows(np.full(100, 5), np.column_stack([fields, 52 + 52 * fields[:, 0] + fields[:, 1]]), None)
    assert np.array_equal(sort_by_usual_order(rows.shuffled(SOURCE, first=80), 80).codes[:400], rows.codes[:400])


@pytest.mark.parametrize("shape", [{"vocab_size": 5}, {"fields": (3, 5)}, {"features": 2}])
def test_a_models_twin_is_blind(shape):
    spec = permlab.Spec(outputs=2, max_length=6, **shape)
    twin = Twin(lively(model_of(spec, pe="learned")).model, spec)
    inputs = torch.randint(3, (4, 6) if spec.vocab_size else (4, 6, 2))
    example = {
        "inputs": inputs.double() if spec.features else inputs,
        "valid": torch.arange(6) < torch.tensor([[6], [6], [4], [2]]),
    }
    report = permlab.audit(twin, example)
    assert (report.group.name, report.faults) == ("all", [])


def test_a_twin_keeps_words_in_their_column():
    twin = Twin(torch.nn.Identity(), permlab.Spec(outputs=2, max_length=6, vocab_size=6))
    twin.model.forward = lambda inputs, valid: inputs
    twin.separator.fill_(3)
    assert twin(torch.tensor([[5, 1, 3, 4, 2, 0]]), torch.arange(6)[None] < 5).tolist() == [[1, 5, 3, 2, 4, 0]]


@pytest.mark.parametrize("is_screened", [False, True])
def test_fitting_equal_rows_once_is_fitting_them_all(is_screened):
    source = np.random.default_rng(0)
    matrix = sparse.csr_array(source.integers(2, size=(400, 4)).astype(float))
    classes = (matrix.toarray()[:, :2].sum(1) + (source.random(400) < 0.3)).astype(int)
    once, whole = (make_pipeline(*[Screening()] * is_screened, LogisticRegression(tol=1e-9)) for _ in range(2))
    _fit_on_distinct_rows(once if is_screened else once[0], matrix, classes)
    np.testing.assert_allclose(once.predict_proba(matrix), whole.fit(matrix, classes).predict_proba(matrix), atol=1e-5)
