"""Elements that mix categories and numbers, static values and times, from the file to the model and the verdict."""

import csv
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from files import as_csv, elements_of, examples_of, notes_of, saved, splits_of
from lab import public_data

import permlab
from permlab import SettingError
from permlab.data import FileTask

LOG = {"sequence": "case", "time": "time", "input": ["kind", "amount"]}
SETTINGS = ["task.sequence=case", "task.time=time", "task.input=[kind,amount]", "task.static=[age,sex]"]
VISITS = [
    ["case", "time", "kind", "amount", "age", "sex", "label"],
    ["b", "2024-01-02", "pay", 2.5, 40, "f", "y"],
    ["a", "2024-01-03", "buy", 7.25, "", "m", "x"],
    ["a", "2024-01-01 12:00", "pay", 1.5, 31.5, "m", "x"],
    ["b", "2024-01-01", "buy", 3.5, "NA", "", "y"],
]


def made_up_log(label_of, seed=0, cases=400, kinds_in_order=False):
    source, lines = np.random.default_rng(seed), []
    for case in range(cases):
        length, age, sex = source.integers(3, 8), int(source.integers(18, 90)), source.choice(["f", "m"])
        kinds, amounts = source.choice(["buy", "pay", "view"], length), source.lognormal(3, 0.6, length).round(2)
        kinds = np.sort(kinds) if kinds_in_order else kinds
        label = label_of(kinds, amounts, age, sex)
        lines += [[case, step, *event, age, sex, label] for step, event in enumerate(zip(kinds, amounts, strict=True))]
    return pd.DataFrame(lines, columns=VISITS[0])


def ask(frame, **more):
    return permlab.order_matters(frame, label="label", **LOG, progress=False, **more)


def test_a_row_keeps_its_parts_its_times_and_its_static_values(tmp_path):
    path = saved(tmp_path, as_csv(VISITS))
    rows = FileTask(path, **LOG, static=["age", "sex"]).read().rows
    assert elements_of(rows) == [(("pay", 1.5), ("buy", 7.25)), (("buy", 3.5), ("pay", 2.5))]
    assert elements_of(rows.static) == [(("m", 31.5),), (("f", 40),)]
    assert (rows.times - 1704067200).tolist() == [43200, 172800, 0, 86400]
    longer = saved(tmp_path, as_csv([*VISITS, ["b", "2024-01-05", "pay", 9.5, "", "", ""]]))
    prefixes = FileTask(longer, **LOG, static="sex", next=True).read().rows
    assert (prefixes.take(np.arange(3)).times - 1704067200).tolist() == [43200, 0, 0, 86400]
    assert elements_of(prefixes.static) == [("m",), ("f",), ("f",)]


def test_the_schema_is_printed(tmp_path):
    notes = notes_of(saved(tmp_path, as_csv(VISITS)), **LOG, static="age")
    assert "Input: column 'kind' as categories (2 different) and column 'amount' as numbers" in notes
    assert "Static: column 'age' as numbers" in notes and "Left out: column 'sex', which task.input" in notes


def test_a_batch_has_ids_and_then_numbers(tmp_path):
    frame = made_up_log(lambda kinds, amounts, age, sex: age % 2, cases=40)
    frame.loc[::7, "amount"] = np.nan
    splits = splits_of(saved(tmp_path, frame.to_csv(index=False)), **LOG, static=["age", "sex"], missing="fill")
    assert (splits.spec.fields, splits.spec.features) == ((4, 3), 2)
    batch, (kinds, sexes) = next(splits.train(0)), splits.encoding["vocabulary"]
    found = [row[real].tolist() for row, real in zip(batch.inputs, batch.valid, strict=True)]
    by_case = [case for _, case in frame.groupby("case")]
    keys = [[[kinds.index(x.kind) + 1, sexes.index(x.sex) + 1, x.age] for x in case.itertuples()] for case in by_case]
    training = [by_case[keys.index([[kind, sex, age] for kind, sex, _, age in row])] for row in found]
    amounts = pd.concat(training)["amount"]
    assert [element[2] for row in found for element in row] == pytest.approx(amounts.fillna(amounts.mean()).tolist())


def test_kinds_can_be_given(tmp_path):
    path = saved(
        tmp_path, as_csv(VISITS).replace("2.5", "2").replace("7.25", "7").replace(",1.5", ",1").replace("3.5", "3")
    )
    assert examples_of(path, **LOG)[0][0] == (("pay", "1"), ("buy", "7"))
    assert examples_of(path, **LOG, numbers="amount")[0][0] == (("pay", 1), ("buy", 7))
    assert examples_of(saved(tmp_path, as_csv(VISITS)), **LOG, categories="amount")[0][0][0] == ("pay", "1.5")


def test_static_columns_of_a_wide_table(tmp_path):
    path = saved(tmp_path, "text,zip,age,label\na b,1001,30.5,x\nb a,1002,,y\nb c,1001,41,y\n")
    rows = FileTask(path, static=["zip", "age"], missing="drop").read().rows
    assert elements_of(rows) == [("a", "b"), ("b", "c")]
    assert elements_of(rows.static) == [(("1001", 30.5),), (("1001", 41),)]
    assert elements_of(FileTask(path, static="zip", numbers="zip", input="text").read().rows.static)[1] == (1002,)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"static": "time"}, r"line \d: the static value in column 'time' is .* same sequence, 'a'"),
        ({"static": "amount"}, "which is an input or the label"),
        ({"static": "height"}, "no column 'height': change task.static"),
        ({"numbers": "age"}, "task.numbers cannot have column 'age'"),
        ({"numbers": "kind"}, "line 2: 'pay' in column 'kind' is not a number"),
    ],
)
def test_refusals(tmp_path, settings, message):
    with pytest.raises(SettingError, match=message):
        examples_of(saved(tmp_path, as_csv(VISITS)), **LOG | settings)


@pytest.mark.slow
@pytest.mark.parametrize("whole", [False, True])
def test_the_order_of_numeric_values_helps(whole):
    frame = made_up_log(lambda kinds, amounts, age, sex: amounts[0] < amounts[-1])
    answer = ask(frame.assign(amount=frame["amount"].clip(upper=60).round()) if whole else frame, static=["age", "sex"])
    assert answer.verdict == "helps" and answer.aware_score > 0.9 and answer.blind_score < 0.6


@pytest.mark.slow
def test_a_static_column_is_never_taken_for_order():
    answer = ask(made_up_log(lambda kinds, amounts, age, sex: (age > 50) != (sex == "f")), static=["age", "sex"])
    assert answer.verdict == "no_gain" and min(answer.blind_score, answer.aware_score) > 0.95


@pytest.mark.slow
def test_the_pairing_of_kinds_and_values_is_never_taken_for_order():
    """The kinds stand in one order, so a learner of the bare values could tell their kinds by position."""

    def label_of(kinds, amounts, age, sex):
        return amounts[kinds == "buy"].sum() > amounts[kinds == "view"].sum()

    answer = ask(made_up_log(label_of, kinds_in_order=True))
    assert answer.verdict == "no_gain" and answer.blind_score > 0.9


@pytest.mark.slow
def test_training_predicting_and_auditing(lab):
    frame = made_up_log(lambda kinds, amounts, age, sex: "old" if age > 50 else "young", cases=200)
    path = saved(lab.folder, frame.to_csv(index=False), "log.csv")
    lab.train(
        "-m", "task=file", f"task.path={path}", *SETTINGS, "pe=learned", "+twin=false,true", "trainer.max_steps=100"
    )
    results = {bool(result["config"].get("twin")): result for result in lab.results()}
    assert [results[twin]["symmetry"]["group"] for twin in (False, True)] == ["trivial", "all"]
    run, new = lab.folders()[0], frame.drop(columns="label").sample(frac=1, axis=1, random_state=0)
    assert json.loads((run / "encoding.json").read_text())["static_kinds"] == ["numbers", "categories"]
    out = lab.command("predict", run, saved(lab.folder, new.to_csv(index=False, sep=";", decimal=","))).out
    labels = frame.groupby("case")["label"].first()
    assert np.mean([row["label"] == labels[int(row["case"])] for row in csv.DictReader(out.splitlines())]) > 0.9
    assert "no column 'age'" in lab.command("predict", run, saved(lab.folder, new.drop(columns="age").to_csv())).err
    assert lab.command("audit", run).status == lab.command("audit", run, "--data", path).status == 0
    model, row = permlab.load(run), torch.tensor([[[1, 2, 20.0, 80], [3, 2, 31.0, 80]]])
    assert model(row).argmax() == 0 and model(row - torch.tensor([0, 0, 0, 55])).argmax() == 1


def test_predict_applies_the_kinds_of_training(lab):
    """By themselves, this file's few whole amounts would be categories."""
    frame = made_up_log(lambda kinds, amounts, age, sex: amounts.mean() > 24, cases=60)
    lab.train("task=file", f"task.path={saved(lab.folder, frame.to_csv(index=False))}", *SETTINGS)
    new = as_csv([VISITS[0][:-1], *([1, step, "pay", 20 + step % 2, 50, "f"] for step in range(8))])
    (found,) = csv.DictReader(lab.command("predict", "out", saved(lab.folder, new, "new")).out.splitlines())
    inputs = torch.tensor([[[2, 1, 20.0 + step % 2, 50] for step in range(8)]])
    assert float(found["p(True)"]) == pytest.approx(
        permlab.load(lab.folders()[0])(inputs).softmax(1)[0, 1].item(), abs=1e-5
    )


@pytest.mark.slow
def test_pbc(lab):
    path = shutil.copy(public_data("pbc/pbc2.csv"), lab.folder)
    findings = "task.input=[ascites,edema,serBilir,serChol,albumin,platelets,histologic]"
    settings = ["task.sequence=id", "task.time=year", findings, "task.static=[age,sex,drug]", "task.label=status2"]
    assert lab.command("ask", path, *settings, "task.missing=fill", "output_dir=out").status == 0
    assert lab.summary()["examples"] == 312 and lab.summary()["comparisons"][0]["blind"]["score"] > 0.75
    assert (
        lab.command("train", "task=file", f"task.path={path}", *settings, "task.missing=fill", "output_dir=runs").status
        == 0
    )
    assert len(lab.command("predict", "runs", path).out.splitlines()) == 313


def test_other_spellings_and_orders_of_the_same_columns_predict_the_same(lab):
    frame = made_up_log(lambda kinds, amounts, age, sex: age % 2, cases=40)
    frame = frame.assign(sex=frame["sex"] == "f", stage=(frame["case"] % 3).where(frame["case"] % 7 > 0))
    path, settings = saved(lab.folder, frame.to_csv(index=False)), [*SETTINGS[:3], "task.missing=fill"]
    lab.train("task=file", f"task.path={path}", *settings, "task.static=[age,sex,stage]")
    frame.to_parquet(lab.folder / "new.parquet")
    others = [
        ["new.parquet"],
        [saved(lab.folder, frame.to_csv(na_rep="NA"), "b")],
        [path, "task.static=[stage,sex,age]"],
    ]
    assert {lab.command("predict", "out", *each).out for each in others} == {lab.command("predict", "out", path).out}
    shouting = saved(lab.folder, frame.assign(kind=frame["kind"].str.upper()).to_csv(), "c")
    assert "knows no token of the input" in lab.command("predict", "out", shouting).err
    swapped = ["task.static=[sex,age,stage]", f"init_from={lab.folders()[0]}"]
    assert (
        "in the order kind, amount, age"
        in lab.train("task=file", f"task.path={path}", *settings, *swapped, status=1).text
    )


def test_a_learned_table_has_room_for_the_whole_of_a_sequence(lab):
    path = saved(lab.folder, made_up_log(lambda *row: 0, cases=30).to_csv(index=False))
    lab.train("task=file", f"task.path={path}", *SETTINGS, "task.next=true", "pe=learned")
    assert len(lab.command("predict", "out", path).out.splitlines()) == 31
