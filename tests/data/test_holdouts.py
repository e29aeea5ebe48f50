"""Windows, hold-outs and related rows, against plain loops."""

import numpy as np
import pytest
from files import as_csv, examples_of, saved, splits_of, subsets_of
from numpy.lib.stride_tricks import sliding_window_view

from permlab import SettingError
from permlab.data import FileTask
from permlab.data.files.in_memory import dataset_in_memory
from permlab.data.holdouts import holdout_of
from permlab.data.splits.related_rows import find_related_rows
from permlab.errors import PermlabError


def steps_file(folder, lengths, gaps=()):
    """Step t of series s has the value 1000 s + t + 0.5."""
    rows = [
        [f"s{series}", "" if (series, step) in gaps else 1000 * series + step + 0.5]
        for series, length in enumerate(lengths)
        for step in range(length)
    ]
    return saved(folder, as_csv([["station", "value"], *rows]))


@pytest.mark.parametrize("horizon", [1, 4])
def test_windows_stay_within_their_series_and_skip_gaps(tmp_path, horizon):
    lengths, gaps = [30, 3, 25], {(0, 10), (2, 24)}
    expected = [
        (tuple(1000 * series + step + 0.5 for step in steps), 1000 * series + steps[-1] + horizon + 0.5)
        for series, length in enumerate(lengths)
        for steps in (range(first, first + 5) for first in range(length - 4 - horizon))
        if not gaps & {(series, step) for step in (*steps, steps[-1] + horizon)}
    ]
    rows = FileTask(steps_file(tmp_path, lengths, gaps), sequence="station", window=5, horizon=horizon).read().rows
    found = rows.take(np.arange(len(rows)))
    assert list(zip(map(tuple, found.values.reshape(-1, 5).tolist()), found.targets, strict=True)) == expected
    assert len(rows.values) <= sum(lengths)  # the windows share their steps


@pytest.mark.parametrize(("sparse", "cell"), [("note", "rain"), ("wind", 2.5)])
def test_the_column_whose_gaps_cost_every_window_is_named(tmp_path, sparse, cell):
    steps = [{"sky": "ab"[n % 2], "note": "dry", "value": n * n % 7 + 0.5, "wind": n % 5 + 0.5} for n in range(40)]
    rows = [list((step | {sparse: "" if n % 3 else cell}).values()) for n, step in enumerate(steps)]
    path = saved(tmp_path, as_csv([list(steps[0]), *rows]))
    with pytest.raises(SettingError, match=f"every window has a gap, most often in column '{sparse}'"):
        examples_of(path, label="value", input=list(steps[0]), window=4)


def test_a_gap_is_filled_from_its_own_series(tmp_path):
    path = steps_file(tmp_path, [5, 5], {(1, 2)})
    assert examples_of(path, sequence="station", window=3, missing="fill")[-1] == ((1001.5, 1001.5, 1003.5), 1004.5)


def test_the_latest_rows_share_no_step_with_earlier_ones(tmp_path):
    sides = subsets_of(splits_of(steps_file(tmp_path, [400]), input="value", window=10, horizon=3))
    steps = [[each for window, label in side for each in (*window, label)] for side in sides]
    assert max(steps[0]) < min(steps[1]) and max(steps[1]) < min(steps[2]) and max(steps[2]) == 399.5


def test_the_latest_sequences_go_by_their_times(tmp_path):
    days = np.random.default_rng(0).permutation(100)
    rows = [[f"c{day}", day + step / 10, day + step / 4, "ab"[day % 2]] for day in days for step in range(3)]
    path = saved(tmp_path, as_csv([["case", "time", "x", "label"], *rows]))
    sides = subsets_of(splits_of(path, sequence="case", time="time", input="x", holdout="latest"))
    assert [[row[0] for row, _ in side] for side in sides] == [[*range(70)], [*range(70, 85)], [*range(85, 100)]]


def test_last_events_test_and_those_before_them_validate(tmp_path):
    rows = [[f"u{user}", 100 * user + step + 0.5] for user in range(12) for step in range(4 + user % 3)]
    path = saved(tmp_path, as_csv([["user", "x"], *rows]))
    splits = splits_of(path, sequence="user", input="x", next=True, holdout="last_event")
    training, validation, test = ([label for _, label in side] for side in subsets_of(splits))
    assert test == [100 * user + 3.5 + user % 3 for user in range(12)] and validation == [each - 1 for each in test]
    assert len(training) == len(rows) - 3 * 12 and len(set(splits.test_groups.tolist())) == 12


def test_without_times_the_latest_go_by_their_lines(tmp_path):
    log = saved(
        tmp_path,
        as_csv([["case", "x", "label"], *([f"c{k}", k + j / 4, "ab"[k % 2]] for k in range(100) for j in range(2))]),
    )
    test = subsets_of(splits_of(log, sequence="case", input="x", holdout="latest"))[2]
    assert [row[0] for row, _ in test] == [*range(85, 100)]
    pairs = saved(tmp_path, as_csv([["good", "bad"], *([f"a w{k}", f"w{k} a"] for k in range(100))]))
    test = subsets_of(splits_of(pairs, pair=["good", "bad"], holdout="latest"))[2]
    assert sorted(label for _, label in test) == ["bad"] * 15 + ["good"] * 15


def test_groups_and_shares_are_not_ignored(tmp_path):
    path = steps_file(tmp_path, [80, 80])
    with pytest.raises(SettingError, match=r"task\.holdout=latest would divide the groups"):
        splits_of(path, sequence="station", group="station", window=4, holdout="latest")
    path = saved(tmp_path, as_csv([["user", "item"], *([f"u{k // 5}", f"i{k}"] for k in range(2000))]))
    splits = splits_of(path, sequence="user", input="item", next=True, split=[0.4, 0.3, 0.3])
    assert splits.spec.ranking and splits.train_rows == 640


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"horizon": 2}, "task.horizon needs task.window"),
        ({"holdout": "last_event"}, "needs task.next or task.window"),
        ({"holdout": "last_event", "window": 5, "horizon": 3}, "with task.horizon=1"),
        ({"window": 5, "next": True}, "cannot be combined with task.next"),
        ({"window": 5}, "task.sequence"),
        ({"window": 50, "sequence": "station"}, "Lower task.window"),
    ],
)
def test_settings_that_cannot_be_obeyed_are_refused(tmp_path, settings, message):
    path = saved(
        tmp_path, steps_file(tmp_path, [30, 30]).read_text().replace("station", settings.get("sequence", "id"))
    )
    with pytest.raises(PermlabError, match=message):
        examples_of(path, label="value", **settings)


def rows_in(X):
    return dataset_in_memory((X, np.arange(len(X)) % 2), None, None, {}, 0).rows


@pytest.mark.parametrize("is_scaled", [False, True])
def test_overlapping_windows_are_put_back_in_their_series(is_scaled):
    source = np.random.default_rng(0)
    recording, start = np.divmod(source.permutation(200), 20)
    X = sliding_window_view(source.normal(size=(10, 200)), 40, axis=1)[recording, 8 * start]
    found = find_related_rows(rows_in((X - X.mean(1, keepdims=True)) / X.std(1, keepdims=True) if is_scaled else X))
    assert ((found.groups[:, None] == found.groups) == (recording[:, None] == recording)).all()
    others = np.arange(10)
    meets = (recording[:, None] == recording[others]) & (np.abs(start[:, None] - start[others]) * 8 < 40)
    assert (found.among(np.arange(200), others) == meets.any(1)).all()


def test_near_copies_are_found_and_ordinary_rows_have_none():
    source = np.random.default_rng(0)
    original = np.arange(300) // 5
    found = find_related_rows(rows_in(source.normal(size=(60, 30))[original] + source.normal(0, 0.2, (300, 30))))
    assert ((found.groups[:, None] == found.groups) == (original[:, None] == original)).all()
    waves = np.sin(np.arange(50) / 5 + source.uniform(0, 6, (300, 1))) + source.normal(0, 0.1, (300, 50))
    for X in (
        waves,
        source.normal(size=(300, 30)).cumsum(1),
        list(map("".join, source.choice(list("ACGT"), (300, 40)))),
    ):
        assert find_related_rows(rows_in(X)) is None
    assert find_related_rows(rows_in(list(map(" ".join, source.choice(list("abcd"), (250, 6)))))) is None


@pytest.mark.parametrize("is_divided", [False, True])
def test_folds_divide_near_copies_only_where_the_given_split_does(is_divided):
    source = np.random.default_rng(0)
    original = np.arange(300) // 5
    X, y = source.normal(size=(60, 30))[original] + source.normal(0, 0.2, (300, 30)), original % 2
    is_test = np.arange(300) % 5 == 0 if is_divided else original < 12
    dataset = dataset_in_memory((X[~is_test], y[~is_test]), (X[is_test], y[is_test]), None, {}, 0)
    groups = holdout_of(dataset).for_model_selection(dataset.rows.groups).groups[:240]
    assert len(set(groups.tolist())) == (240 if is_divided else 48)
