"""Columns and lines that are not what they seem: groups, static values, copies, facts and other units."""

import numpy as np
import pandas as pd
import pytest
from files import as_csv, examples_of, notes_of, saved, splits_of, subsets_of
from numpy.lib.stride_tricks import sliding_window_view

import permlab
from permlab import SettingError
from permlab.data import FileTask

LOG = {"sequence": "case", "time": "time", "input": "event"}


def wide(rows=120, seed=0):
    source = np.random.default_rng(seed)
    return (
        pd.DataFrame(source.normal(size=(rows, 6)).round(4))
        .add_prefix("t")
        .assign(label=source.choice(["a", "b"], rows))
    )


def as_file(folder, frame, name="file"):
    return saved(folder, frame.to_csv(index=False), name)


@pytest.mark.parametrize("odd", [{"age": np.arange(120) * 7 % 60}, {"record": np.arange(120) ** 2}])
def test_a_column_that_is_not_numbered_as_the_steps_needs_a_role(tmp_path, odd):
    frame, (name,) = wide().assign(**odd), odd
    for ask in (
        lambda: examples_of(as_file(tmp_path, frame)),
        lambda: permlab.order_matters(frame.drop(columns="label"), frame["label"]),
    ):
        with pytest.raises(SettingError, match=rf"column '{name}' is unlike the others.*task\.static"):
            ask()
    assert len(examples_of(tmp_path / "file", static=name)[0][0]) == 6


def owners_of_each_side(path, **settings):
    """Each row's first value says whose it is."""
    return [{int(np.ravel(row[0])[0]) for row, _ in side} for side in subsets_of(splits_of(path, **settings))]


def by_patient():
    patient = np.arange(120) // 4
    return wide().assign(t0=patient + 0.5, label=np.random.default_rng(1).choice(["a", "b"], 30)[patient]), patient


def test_the_outer_level_of_an_index_stays_in_one_split(tmp_path):
    frame, patient = by_patient()
    frame.set_index([pd.Index(patient, name="who"), pd.Index(np.arange(120) % 4, name="visit")]).to_parquet(
        tmp_path / "f"
    )
    assert sum(map(len, owners_of_each_side(tmp_path / "f"))) == 30
    assert sum(map(len, owners_of_each_side(tmp_path / "f", group=False))) > 45


def test_a_column_that_fixes_the_label_stays_in_one_split(tmp_path):
    frame, patient = by_patient()
    others = {
        "label_id": frame["label"] == "a",
        "stars": 4 * (frame["label"] == "a") + patient % 4,
        "room": np.arange(120) % 25,
    }
    path, steps = as_file(tmp_path, frame.assign(**others, who=patient).sort_values("label")), {"input": "0:6"}
    assert sum(map(len, owners_of_each_side(path, **steps))) == 30
    assert "Column 'who' fixes the label" in notes_of(path, **steps)
    assert "fixes" not in notes_of(as_file(tmp_path, frame.assign(**others).sort_values("label")), **steps)


@pytest.mark.parametrize("settings", [{"group": "patient"}, {}])
def test_the_windows_of_a_patient_stay_in_one_split(tmp_path, settings):
    lines = [[rec, rec // 2, step, rec // 2 + step / 50, "ab"[rec // 2 % 2]] for rec in range(48) for step in range(20)]
    path = saved(tmp_path, as_csv([["rec", "patient", "time", "x", "state"], *lines]))
    windows = {"sequence": "rec", "time": "time", "input": "x", "label": "state", "window": 4, "horizon": 0}
    assert sum(map(len, owners_of_each_side(path, **windows, **settings))) == 24


def test_training_refuses_windows_that_chain(tmp_path):
    source = np.random.default_rng(0)
    frame = pd.DataFrame(sliding_window_view(source.normal(size=315), 16)).assign(label=np.arange(300) // 20 % 2)
    with pytest.raises(SettingError, match=r"cannot be split without a leak.*task\.holdout=latest"):
        splits_of(as_file(tmp_path, frame))
    assert splits_of(tmp_path / "file", holdout="latest").train_rows > 150


def test_a_trace_keeps_the_order_of_events_of_one_day(tmp_path):
    def trace(events, label):
        day = '<date key="time:timestamp" value="2020-01-01T00:00:00+01:00"/>'
        parts = "".join(f'<event><string key="concept:name" value="{each}"/>{day}</event>' for each in events)
        return f'<trace><string key="label" value="{label}"/>{parts}</trace>'

    path = saved(tmp_path, f"<log>{(trace('cab', 'x') + trace('bca', 'y')) * 4}</log>")
    assert set(examples_of(path, label="case:label")) == {(tuple("cab"), "x"), (tuple("bca"), "y")}
    assert len(set(examples_of(path, label="case:label", ties="random"))) > 2


def test_xes_that_is_nested_too_deeply(tmp_path):
    with pytest.raises(SettingError, match="limit of 100 levels"):
        examples_of(saved(tmp_path, "<log>" + "<list>" * 100_000))


def test_too_many_items_name_the_input(tmp_path, monkeypatch):
    monkeypatch.setattr("permlab.data.files.labels.MAX_ITEMS", 50)
    path = saved(tmp_path, as_csv([["user", "item"], *([n // 4, f"i{n}"] for n in range(80))]))
    with pytest.raises(SettingError, match=r"60 items, past the limit of 50: check that task\.input"):
        examples_of(path, sequence="user", input="item", next=True)


@pytest.mark.parametrize("missing", ["refuse", "drop"])
def test_events_need_no_value_and_facts_no_time(tmp_path, missing):
    events = [["", "sex f", ""], ["2021-01-03", "scan", ""], ["2021-01-02", "lab", 1.5], ["2021-01-01", "admit", ""]]
    lines = [[case, *event, case % 2] for case in range(4) for event in events[::-1]]
    path = saved(tmp_path, as_csv([["case", "time", "event", "value", "label"], *lines]))
    row, _ = examples_of(path, **LOG | {"input": ["event", "value"]}, missing=missing)[0]
    assert [event for event, _ in row] == ["sex f", "admit", "lab", "scan"]
    assert [value for _, value in row] == pytest.approx([np.nan, np.nan, 1.5, np.nan], nan_ok=True)


def test_lines_that_were_written_twice_count_once(tmp_path):
    source = np.random.default_rng(0)
    lines = [[case, step, f"i{source.integers(50)}"] for case in range(30) for step in range(6)]
    once, twice = (
        saved(tmp_path, as_csv([["case", "time", "event"], *each]), str(len(each)))
        for each in (lines, lines + lines[::3])
    )
    assert examples_of(twice, **LOG, next=True) == examples_of(once, **LOG, next=True)
    assert len(examples_of(twice, **LOG, next=True, ties="file")) == 150 + 60


def test_null_is_no_user_but_na_may_be_a_country(tmp_path):
    lines = [[key, step, "xyz"[step]] for key in ("u1", "NULL", "None", "u2") for step in range(3)]
    path = saved(tmp_path, as_csv([["case", "time", "event"], *lines]))
    with pytest.raises(SettingError, match="line 5: the sequence in column 'case' is missing"):
        examples_of(path, **LOG, next=True)
    assert set(FileTask(path, **LOG, next=True, missing="drop").read().rows.names) == {"u1", "u2"}
    countries = path.read_text().replace("u1", "DE").replace("NULL", "NA").replace("None", "FR").replace("u2", "JP")
    assert "NA" in FileTask(saved(tmp_path, countries), **LOG, next=True).read().rows.names


def test_counts_as_labels_are_asked_about_and_even_classes_are_not(tmp_path):
    with pytest.raises(SettingError, match=r"Set task\.regression"):
        examples_of(as_file(tmp_path, wide(400).assign(label=np.random.default_rng(0).poisson(8, 400).clip(max=17))))
    assert splits_of(as_file(tmp_path, wide(400).assign(label=np.arange(400) * 7 % 20))).spec.outputs == 20


@pytest.mark.parametrize("stamp", ["{}", "2020-01-1{} 10:00:00"])
def test_ts_values_follow_their_stamps(tmp_path, stamp):
    case = ",".join(f"({stamp.format(step)},{step}.5)" for step in (2, 0, 1))
    path = saved(tmp_path, f"@timeStamps true\n@classLabel true a b\n@data\n{case}:a\n{case}:b\n")
    assert examples_of(path) == [((0.5, 1.5, 2.5), "a"), ((0.5, 1.5, 2.5), "b")]


def timed_log():
    source = np.random.default_rng(0)
    case = np.arange(240) // 4
    time = pd.Series(source.integers(30, 90, 240) * (1 + 9 * (case % 2))).groupby(case).cumsum()
    return pd.DataFrame({"case": case, "time": time, "event": source.choice(list("abc"), 240), "label": case % 2})


def train_with_times(lab, path):
    settings = [f"task.{name}={value}" for name, value in LOG.items()]
    lab.train("task=file", f"task.path={path}", *settings, "pe=sinusoidal", "positions=time")


def test_durations_give_the_same_answers_in_any_unit(lab):
    frame = timed_log()
    for unit in ("s", "ms"):
        frame.assign(time=pd.to_timedelta(frame["time"], "s").dt.as_unit(unit)).to_parquet(lab.folder / unit)
    train_with_times(lab, "s")
    assert lab.command("predict", "out", "ms").out == lab.command("predict", "out", "s").out != ""


def test_numbers_in_another_unit_are_refused(lab):
    frame = timed_log()
    train_with_times(lab, as_file(lab.folder, frame))
    other = as_file(lab.folder, frame.assign(time=1000 * frame["time"], case=frame["case"] + 100), "ms")
    assert "Give the times in training's unit" in lab.command("predict", "out", other).err
    assert "Give the times in training's unit" in lab.command("evaluate", "out", f"task.test_path={other}").err


def test_predict_and_a_test_file_find_the_same_columns(lab):
    frame = wide()
    lab.train("task=file", f"task.path={as_file(lab.folder, frame)}", "pe=rope")
    longer = wide(40, seed=1).assign(weight=70.5)
    longer.insert(6, "t6", 0.25)
    path = as_file(lab.folder, longer, "longer")
    assert "'t6'; not read: 'label', 'weight'" in lab.command("predict", "out", path).err
    assert {len(row) for row, _ in subsets_of(splits_of(lab.folder / "file", test_path=path))[2]} == {7}


def test_steps_that_were_sorted_as_text_are_put_in_order(tmp_path):
    frame = pd.DataFrame(np.arange(240).reshape(20, 12) + 0.5).add_prefix("t").assign(label=["a", "b"] * 10)
    assert examples_of(as_file(tmp_path, frame[sorted(frame)]))[0][0] == tuple(np.arange(12) + 0.5)
    assert examples_of(as_file(tmp_path, frame.iloc[:, ::-1]))[0][0] == tuple(np.arange(12)[::-1] + 0.5)


def test_a_label_says_nothing_of_the_decimal_mark(tmp_path):
    rows = [[f"4.{968 - n}", "1.250", ["1,2", "3"][n % 2]] for n in range(20)]
    assert examples_of(saved(tmp_path, as_csv([["a", "b", "label"], *rows])))[0] == ((4.968, 1.25), "1,2")


def test_one_odd_text_changes_nothing_for_the_others(tmp_path):
    rows = [[f"Red dog no. {n}", n % 2] for n in range(20)]
    words = ("red", "dog", "no", ".", "0")
    assert examples_of(saved(tmp_path, as_csv([["text", "label"], ["[deleted]", 0], *rows])))[1][0] == words
    assert len(examples_of(saved(tmp_path, as_csv([*rows[:2], ["Target", 1], *rows[2:]])), label=1)) == 21
    assert len(examples_of(saved(tmp_path, as_csv([["text", "label"], ["Great film", "unrated"], *rows])))) == 21


@pytest.mark.parametrize("settings", [{"input": "10:20"}, {"sheet": "one"}, {"delimiter": ";"}, {"header": False}])
def test_a_setting_that_cannot_apply_is_refused(tmp_path, settings):
    wide().to_parquet(tmp_path / "f")
    with pytest.raises(SettingError, match=f"task.{min(settings)}"):
        examples_of(tmp_path / "f", **settings)
