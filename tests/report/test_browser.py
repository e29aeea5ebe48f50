"""The pages and TensorBoard as their users see them."""

import base64
import contextlib
import io
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from lab import ROOT, events, wait_for
from matplotlib.image import imread
from playwright.sync_api import expect, sync_playwright
from reports import level, report, result, scored_run

import permlab
from permlab.cli.demo import demo_numbers
from permlab.report.drawing import styled
from permlab.sweep import scoreboard

pytestmark = [pytest.mark.audits, pytest.mark.draws]

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextlib.contextmanager
def tensorboard(folder):
    command = [
        sys.executable,
        "-m",
        "tensorboard.main",
        "--logdir",
        folder,
        "--host=127.0.0.1",
        "--port=0",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            yield next(found[0] for line in server.stdout if (found := re.search(r"http://127\.0\.0\.1:\d+", line)))
        finally:
            server.terminate()


@contextlib.contextmanager
def opened(address, width):
    chromium = shutil.which("chromium") or shutil.which("google-chrome") or pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        browser, errors = playwright.chromium.launch(executable_path=chromium, args=QUIET), []
        page = browser.new_page(viewport={"width": width, "height": 900})
        page.route(lambda url: not url.startswith(address), lambda route: route.abort())
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(address)
        yield page
        assert address.startswith("http") or not errors


GATE = """
    import os, time
    from lightning.pytorch import Callback

    class Gate(Callback):
        \"\"\"Keeps the sweep going: the T5 runs wait for a file.\"\"\"

        def on_train_start(self, trainer, learner):
            while "T5" in repr(learner.model) and not os.path.exists("go"):
                time.sleep(0.1)
"""


def picture_of(page, title):
    """The pixels of a card in the Time Series tab, which must be on the first screen and at their own size."""
    image = page.locator("image-card", has=page.get_by_title(title, exact=True)).locator("img")
    expect(image).to_be_in_viewport(ratio=0.9, timeout=60_000)
    wait_for(lambda: image.evaluate("image => image.naturalWidth"))
    assert image.evaluate(
        "image => image.clientWidth >= image.naturalWidth && image.clientHeight >= image.naturalHeight"
    )
    return imread(io.BytesIO(page.request.get(image.evaluate("image => image.src")).body()))


def pixels_of_card(title, lines):
    with styled():
        png = io.BytesIO()
        scoreboard.text_card(title, lines).savefig(png, format="png", dpi=100)
    return imread(io.BytesIO(png.getvalue()))


def check_tensorboard(lab, pes):
    """As it opens: the scores at the longest length, the failed runs, and HParams with its filter."""
    runs = {run["choices"]["pe"]: run for run in lab.results() if run["status"] == "done"}
    scores = {pe: runs[pe]["metrics"]["test/accuracy@40"] for pe in pes}
    ranked = sorted(pes, key=lambda pe: -scores[pe])
    lines = [(pes[pe], f"{scores[pe]:.3f}") for pe in ranked] + [("Learned", "too long for the model")]
    with tensorboard(lab.out) as address, opened(address, 1280) as page:
        wait_for(lambda: len(page.request.get(f"{address}/data/runs").json()) > len(lab.results()))
        page.wait_for_timeout(2000)
        page.reload()
        card = picture_of(page, "comparison/sorted: scores")
        assert np.array_equal(card, pixels_of_card("Test accuracy on sorted at length 40", lines))
        assert picture_of(page, "comparison/0 failed runs").std() > 0

        page.get_by_role("tab", name="hparams").click()
        table = page.locator("tf-hparams-table-view")
        expect(table.get_by_text(f"{scores[ranked[0]]:#.5g}").first).to_be_in_viewport(ratio=1, timeout=60_000)
        expect(table.get_by_text("(FAILED) sorted,pe=rope")).to_be_in_viewport()
        page.locator("tf-hparams-query-pane paper-checkbox", has_text="alibi").click()
        expect(table.get_by_text("alibi", exact=True).locator("visible=true")).to_have_count(0)
        expect(table.get_by_text("rope", exact=True).first).to_be_visible()


@pytest.mark.slow
def test_tensorboard_is_true_as_it_opens_during_a_sweep_and_after_it(lab):
    lab.write("mine/gate.py", GATE)
    lab.write("mine/callbacks/gate.yaml", "gate: {_target_: gate.Gate}")
    settings = ["pe=rope,alibi,learned,t5", "optimizer.lr=0.01,1e30", "task.test_lengths=[20,40]", "callbacks=gate"]
    budget = ["mask=causal", "trainer.max_steps=60", "data.test_rows=64", "audit=false"]
    with lab.start("-m", "--config-dir=mine", *settings, *budget) as sweep:
        try:
            overview, tag = lab.out / ".overview", "comparison/sorted: scores"
            wait_for(
                lambda: (
                    overview.exists()
                    and tag in (board := events(overview)).Tags()["images"]
                    and board.Images(tag)[-1].step == 6
                )
            )
            check_tensorboard(lab, {"rope": "RoPE", "alibi": "ALiBi"})
            assert sweep.poll() is None
        finally:
            lab.write("go", "")
            sweep.communicate(timeout=120)
    check_tensorboard(lab, {"rope": "RoPE", "alibi": "ALiBi", "t5": "T5"})


SMALLEST_TEXT = """() => Math.min(...[...document.querySelectorAll("body *")]
    .filter(each => each.checkVisibility() && each.innerText)
    .map(each => parseFloat(getComputedStyle(each).fontSize)))"""
OFF_SCREEN = """() => [...document.querySelectorAll("td, img, button")]
    .filter(each => each.checkVisibility() && each.getBoundingClientRect().right > innerWidth).length"""


BROKEN_WORDS = """() => [...document.querySelectorAll("td, th")].flatMap(cell => [...cell.childNodes])
    .filter(node => node.nodeType === Node.TEXT_NODE)
    .flatMap(node => [...node.data.matchAll(/[a-z0-9_.]+/gi)].filter(word => {
        const range = new Range();
        range.setStart(node, word.index);
        range.setEnd(node, word.index + word[0].length);
        return new Set([...range.getClientRects()].map(box => box.top)).size > 1;
    }).map(word => word[0]))"""
UNFOLD = """() => document.querySelectorAll("details").forEach(each => each.open = true)"""


@pytest.mark.slow
@pytest.mark.parametrize("width", [390, 1280])
def test_pages_open_with_their_answer_and_fit_and_are_legible(lab, width):
    for number, pe in enumerate(["none", "sinusoidal", "learned", "rope", "alibi", "stick_breaking"] * 2):
        metrics = {"test/accuracy": 0.5 + number / 30} | {f"test/accuracy@{length}": 0.6 for length in (20, 40, 100)}
        rows = {name: level(score) for name, score in metrics.items()}
        scored_run(lab.out, pe, number // 6, rows, history=[{"step": 1, "val/accuracy": 0.5}])
    result(lab, "broken", None, status="failed", error="It broke.", metrics={})
    report(lab, "--against", "pe=none")
    lab.command("demo", "-o", "demo.html")
    permlab.shuffle_test(lambda texts: [text[0] for text in texts], ["a bb ccc"] * 300, ["a"] * 300).save(
        "shuffle.html"
    )
    lab.command(
        "ask",
        ROOT / "examples/data/demand.csv",
        "task.time=date",
        "task.label=units",
        "task.window=4",
        "output_dir=ask",
    )
    lab.train("task=copy", "pe=alibi", "task.test_lengths=[20]", "output_dir=run")
    lab.command("inspect", "run", "-o", "inspect.html")
    for name in ("out/report.html", "demo.html", "shuffle.html", "ask/report.html", "inspect.html"):
        with opened((lab.folder / name).as_uri(), width) as page:
            expect(page.locator(".box").first).to_be_in_viewport()
            expect(page.locator("img, .words, table").first).to_be_in_viewport()
            if name == "out/report.html":
                expect(page.get_by_text("It broke.")).to_be_in_viewport(ratio=1)
            assert page.evaluate("document.body.scrollHeight") < 5000, name
            page.evaluate(UNFOLD)
            assert not page.evaluate(BROKEN_WORDS) and page.evaluate("document.body.scrollWidth") <= width, name
            assert page.evaluate(SMALLEST_TEXT) >= 11 and not page.evaluate(OFF_SCREEN), name
            for image in page.locator("img").all():
                svg = base64.b64decode(image.get_attribute("src").partition(",")[2]).decode()
                scale = image.bounding_box()["width"] / float(re.search(r'viewBox="0 0 ([\d.]+)', svg)[1])
                assert scale * min(map(float, re.findall(r"font(?:-size)?: (?:\w+ )?([\d.]+)px", svg))) >= 11


@pytest.mark.slow
def test_tables_sort(lab):
    for pe, error in {"a": 9.0, "b": 10.0, "c": 0.5}.items():
        result(lab, pe, None, pe=pe, metrics={"test/mae": error})
    report(lab)
    with opened((lab.out / "report.html").as_uri(), 1280) as page:
        for expected in ("cab", "bac"):
            page.get_by_role("button", name="MAE").click()
            assert page.locator('.data [data-name="pe"]').all_inner_texts() == list(expected)


@pytest.mark.slow
def test_the_demo_follows_its_reader(lab):
    numbers = demo_numbers()
    lab.command("demo", "-o", "demo.html")
    with opened((lab.folder / "demo.html").as_uri(), 1280) as page:
        first, second = page.locator(".sentence").all()
        for variant, gap in numbers["sentence_gaps"].items():
            page.get_by_label(variant, exact=True).check()
            expect(page.locator("#gap")).to_contain_text(f"{gap:.3f} apart")
        for position in (0, 2):
            second.locator(".words button").nth(position).click()
        expect(page.locator("#gap")).to_contain_text("are the same")
        second.get_by_text("Reverse").click()
        page.get_by_label("ALiBi").check()
        expect(page.locator("#gap")).to_contain_text("No classifier")
        page.get_by_label("no PE", exact=True).check()
        weights = np.exp(numbers["scores"][0][:6, :6])
        shown = [np.array(each.locator(".attention td").all_inner_texts(), float) for each in (first, second)]
        assert shown[0] == pytest.approx((weights / weights.sum(1, keepdims=True)).ravel(), abs=0.006)
        assert shown[1] == pytest.approx(shown[0][::-1])


@pytest.mark.slow
def test_the_controls_of_an_inspection(lab):
    lab.train("task=sorted", "pe=rope", "task.test_lengths=[60]")
    lab.command("inspect", "out", "-o", "page.html")
    model = permlab.load(lab.folders()[0]).model
    with opened((lab.folder / "page.html").as_uri(), 1280) as page:
        expect(page.locator("#about-maps")).to_contain_text("one label in")
        page.get_by_label("Enlarge").check()
        assert all(page.locator(".map .keys").first.locator("div").all_inner_texts())
        page.locator("#kind").select_option("right")
        names = page.locator("#row option").all_inner_texts()
        assert len(names) > 1 and all(name.endswith(": right") for name in names)
        page.locator("#row").select_option(label=names[-1])
        page.get_by_label("layer 2, head 3").click()

        rows = [list(map(int, each.locator("samp").all_inner_texts())) for each in page.locator(".version").all()]
        assert rows[0] != rows[1] and sorted(rows[0]) == sorted(rows[1]) and len(rows[0]) == 10
        for row, figure in zip(rows, page.locator(".map").all(), strict=True):
            *_, (_, weights) = model.trace(torch.tensor([row]), torch.ones(1, 10, dtype=torch.bool))
            cell = figure.locator("canvas").bounding_box()["width"] / 10
            figure.locator("canvas").hover(position={"x": 7.5 * cell, "y": 4.5 * cell})
            words, _, weight = figure.locator(".reading").inner_text().rpartition(" ")
            assert words.startswith(f"“4: {row[4]}” looks at “7: {row[7]}”")
            assert float(weight) == pytest.approx(weights[0, 2, 4, 7].item(), rel=0.01)


@pytest.mark.slow
def test_the_first_error_is_marked_in_the_attention_map(lab):
    lab.train("task=copy", "task.length=5", "pe=rope", "audit=false")
    lab.command("inspect", "out", "-o", "page.html")
    with opened((lab.folder / "page.html").as_uri(), 1280) as page:
        position = int(re.search(r"first error is at position (\d+)", page.locator(".says").first.inner_text())[1])
        label = page.locator(".queries .first")
        expect(label).to_contain_text(f"{position}: ")
        line, shuffled = page.locator(".error-line").all()
        assert line.bounding_box()["y"] == pytest.approx(label.bounding_box()["y"], abs=2) and shuffled.is_hidden()
