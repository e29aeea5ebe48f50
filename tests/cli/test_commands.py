import csv
import io
import itertools
import json
import math
import re
from contextlib import redirect_stdout

import pytest
import torch
from lab import ROOT, rewrite_result

import permlab
from permlab.cli.demo import demo_numbers


def test_demo(lab):
    numbers = demo_numbers()
    assert (round(numbers["norm"], 3), round(numbers["residuals"]["sinusoidal PE"], 3)) == (8.373, 2.944)
    assert max(numbers[name]["no PE"] for name in ("residuals", "weight_gaps", "sentence_gaps")) < 1e-14
    assert numbers["residuals"]["causal mask, no PE"] > 0.1
    assert "8.373" in lab.command("demo").out
    page = (lab.folder / "outputs/demo.html").read_text()
    assert "犬 は 私 を 見 た" in page and not re.search(r'(src|href)="(?!data:)', page)


def test_audit_of_a_run_and_of_a_function(lab):
    lab.train("mask=window")
    assert json.loads(lab.command("audit", lab.folders()[0], "--json").out)["group"]["name"] == "reversal"
    assert "all (6 at length 3)" in lab.command("audit", lab.folders()[0], "--length=3").out
    lab.write(
        "mine.py",
        "import torch\ndef make():\n    print('noise')\n    return lambda x: x.sum(1), torch.randn(2, 1800)\ndef "
        "bad(): return 1",
    )
    assert json.loads(lab.command("audit", "mine:make", "--json").out)["group"]["order"] == math.factorial(1800)
    text = lab.command("audit", f"{ROOT}/examples/my_model.py:make").out
    assert "equivariant" in text and "evidence" in text and "which is all of them" in text
    for target, message in {
        "mine:bad": "return the model and an example",
        "absent:make": "cannot import",
        "out/exports": "holds no finished run",
        "what": "neither",
    }.items():
        outcome = lab.command("audit", target)
        assert outcome.status == 2 and message in outcome.err


def predictions(lab, *arguments):
    outcome = lab.command("predict", lab.folders()[0], *arguments)
    assert outcome.status == 0, outcome.text
    return list(csv.DictReader(outcome.out.splitlines()))


@pytest.mark.parametrize("stream", [None, io.StringIO()], ids=["none", "text"])
def test_commands_take_any_standard_output(lab, stream):
    with redirect_stdout(stream):
        lab.train("task=file", f"task.path={ROOT / 'examples/data/chases.csv'}", "task.label=chaser")
        assert lab.command("report", "out").status == 0
        assert lab.command("predict", "out", ROOT / "examples/data/new_chases.csv").status == 0
    assert stream is None or "label,p(pet),p(wild)" in stream.getvalue()


@pytest.mark.slow
def test_predict_labels(lab):
    text = (ROOT / "examples/data/chases.csv").read_text().replace(",pet", ",=pet()").replace("chaser", "Jäger (1)")
    lab.write("データ (1).csv", text)
    settings = ("task=file", "task.path=データ (1).csv", "task.label=Jäger (1)", "pe=learned", "trainer.max_steps=100")
    lab.train(*settings)
    lab.write("new.csv", "id;Sentence\n1;The cat chased the fox.\n\n2;The otter hunted the dog again!\n")
    rows = predictions(lab, "new.csv")
    assert [(row["line"], row["label"]) for row in rows] == [("2", "'=pet()"), ("4", "wild")]
    assert float(rows[0]["p(=pet())"]) + float(rows[0]["p(wild)"]) == pytest.approx(1)
    lab.write("long.csv", "sentence\nshort one\n" + "very " * 30)
    assert "long.csv, line 3: its 30 elements" in lab.command("predict", lab.folders()[0], "long.csv").err
    assert "is the input file" in lab.command("predict", lab.folders()[0], "new.csv", "-o", "new.csv").err
    lab.write("データ (1).csv", text + "The cat chased the cat.,wild\n")
    assert "the data file データ (1).csv changed" in lab.train(*settings, "trainer.max_steps=100").out


def test_predict_amounts_from_a_file_without_its_label_column(lab):
    lab.write(
        "train.tsv", "".join(f"{5000 + index / 3}\t{index + 0.5}\t{-index}\t{index % 3}\n" for index in range(50))
    )
    lab.train("task=file", "task.path=train.tsv", "task.label=0", "pe=rope")
    lab.write("new.tsv", "1.5\t2\t3\n")
    expected = permlab.load(lab.folders()[0])(torch.tensor([[[1.5], [2], [3]]])).item()
    assert float(predictions(lab, "new.tsv")[0]["label"]) == pytest.approx(expected) == pytest.approx(5008, abs=30)


def test_predict_reads_whole_lines_of_bare_text(lab):
    rows = csv.reader((ROOT / "examples/data/chases.csv").read_text().splitlines()[1:])
    lab.write("train.tsv", "".join(f"{label}\t{text}\n" for text, label in rows))
    lab.train("task=file", "task.path=train.tsv", "task.label=0", "pe=rope")
    texts = ["the dog, the cat", "a fox, the cat"]
    lab.write("bare.txt", "\n".join(texts))
    lab.write("whole.tsv", f"rare\t{texts[0]}\npet\t{texts[1]}\n")
    first, second = predictions(lab, "bare.txt")
    assert first["p(pet)"] != second["p(pet)"]
    assert [first, second] == predictions(lab, "whole.tsv") == predictions(lab, "whole.tsv", "task.input=1:13")


def test_audit_takes_the_options_of_the_function(lab):
    lab.write(
        "mine.py",
        """
        import torch
        def graph():
            return lambda x, links: links @ x, {"x": torch.randn(2, 6, 3), "links": torch.rand(2, 6, 6)}
        def with_options():
            return *graph(), {"axes": {"x": 1, "links": (1, 2)}}
        def move(example, order):
            return {"x": example["x"][:, order], "links": example["links"][:, order][:, :, order]}
        """,
    )
    assert "axes=" in lab.command("audit", "mine:graph").err
    for words in (
        ["graph", "--axes=x=1", "--axes=links=1,2"],
        ["with_options"],
        ["graph", "--reorder=mine:move", "--length=6"],
    ):
        assert "all (24 at length 4)" in lab.command("audit", f"mine:{words[0]}", *words[1:], "--fixed=0,-1").out
    assert "max_calls=3" in lab.command("audit", "mine:with_options", "--max-calls=3").out
    lab.write("mine.py", "def graph(): raise ValueError('edited')")
    assert "edited" in lab.command("audit", "mine:graph").err


@pytest.mark.parametrize("pe", ["none", "learned"])
def test_a_shuffle_test_of_a_run(lab, pe):
    rows = [(" ".join(row), row[0]) for row in itertools.permutations("abcde", 4)]
    lab.write("a.csv", "text,label\n" + "".join(f"{text},{label}\n" for text, label in rows))
    lab.train("task=file", "task.path=a.csv", f"pe={pe}", "trainer.max_steps=60")
    test = json.loads(lab.command("audit", lab.folders()[0], "--data=a.csv", "--json", "-o", "page.html").out)
    result, page = lab.results()[0], (lab.folder / "page.html").read_text()
    assert test["rows"] == result["data"]["test_rows"]
    assert test["score"] == pytest.approx(result["metrics"]["test/accuracy"])
    assert "102 of the 120 rows of a.csv" in test["caution"] and test["caution"] in page and "rely on order" in page
    lab.write("b.csv", "text,label\na a b b,a\n")
    assert "left out" not in lab.command("audit", lab.folders()[0], "--data=b.csv").text
    assert (test["loss"] > 0.5 and test["flips"]) if pe == "learned" else not test["flips"]
    assert all(flip["original"] == rows[flip["row"] - 2][0] for flip in test["flips"])
    assert "has no labels" in lab.command("audit", lab.folders()[0], "--data", lab.write("b.csv", "text\na b c\n")).out


def test_a_shuffle_test_keeps_its_budget_and_names_a_bad_line(lab, monkeypatch):
    lines = ["text,label", *(f"{' '.join(row)},{row[0]}" for row in itertools.permutations("abcde", 4))]
    lab.write("a.csv", "\n".join(lines))
    lab.train("task=file", "task.path=a.csv", "pe=learned")
    calls, forward = [], permlab.nn.Predictor.forward
    monkeypatch.setattr(permlab.nn.Predictor, "forward", lambda *given: calls.append(1) or forward(*given))
    assert lab.command("audit", "out", "--data=a.csv", "--max-calls=3").status == 0
    assert len(calls) == 3
    assert lab.command("audit", "out", "--data=a.csv", "--seconds=1e-9").status == 2 and len(calls) <= 4
    lab.write("b.csv", "\n".join([*lines[:6], "a b c d e a,a", *lines[6:]]))
    assert "line 7: its 6 elements are more than this model takes" in lab.command("audit", "out", "--data=b.csv").err


def test_a_shuffle_test_of_a_run_on_a_log(lab):
    lab.write("log.csv", "case,step\n" + "".join(f"{n // 4},{'abc'[(n + n // 4) % 3]}\n" for n in range(160)))
    lab.train("task=file", "task.path=log.csv", "task.sequence=case", "task.next=true")
    test = json.loads(lab.command("audit", lab.folders()[0], "--data=log.csv", "--json").out)
    assert (test["rows"], test["metric"], test["loss"]) == (lab.results()[0]["data"]["test_rows"], "accuracy", 0)
    lab.write("kinds.csv", "case,step,kind\n" + "".join(f"{n // 4},{'abc'[n % 3]},{'xy'[n % 2]}\n" for n in range(160)))
    settings = ["task.path=kinds.csv", "task.sequence=case", "task.input=step", "task.label=kind", "task.next=true"]
    lab.train("task=file", *settings, "output_dir=kinds")
    assert "has no labels" in lab.command("audit", "kinds", "--data=log.csv").out


@pytest.mark.slow
def test_commands_take_a_sweeps_best_run_on_validation(lab):
    lab.write(
        "a.csv", "text,label\n" + "".join(f"{' '.join(row)},{row[0]}\n" for row in itertools.permutations("abcde", 3))
    )
    lab.train("-m", "task=file", "task.path=a.csv", "pe=none,learned")
    for best in (0, 1):
        for number, (folder, result) in enumerate(zip(lab.folders(), lab.results(), strict=True)):
            result["training"]["validation"]["val/accuracy"] = float(number == best)
            result["metrics"]["test/accuracy"] = float(number != best)
            rewrite_result(folder, result)
        expected = lab.command("predict", lab.folders()[best], "a.csv").out
        assert (
            expected == lab.command("predict", "out", "a.csv").out == lab.command("predict", "out/file*", "a.csv").out
        )
        assert lab.folders()[best].name in lab.command("audit", "out").err
    lab.train("task=sorted")
    assert "different data" in lab.command("predict", "out", "a.csv").err


def test_the_shuffle_test_of_a_run_keeps_words_in_their_column(lab):
    lines = [f"a{row % 7} a{row % 5} a{row % 3},b{row % 4} b{row % 9},{row % 7 > 2}\n" for row in range(200)]
    lab.write("pairs.csv", "one,other,label\n" + "".join(lines))
    lab.train("task=file", "task.path=pairs.csv", "task.label=label", "task.input=[one,other]", "pe=learned")
    test = json.loads(lab.command("audit", lab.folders()[0], "--data=pairs.csv", "--metric=auroc", "--json").out)
    assert test["metric"] == "AUROC" and test["bits"] is not None and "separators" in test["moved"]
    assert all(re.fullmatch(r"(a\d ){3}<sep>( b\d){2}", flip["reordered"]) for flip in test["flips"])
    assert test["drift"] > 0 and "--data" in lab.command("audit", lab.folders()[0], "--metric=auroc").err
