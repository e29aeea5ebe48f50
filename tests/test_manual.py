"""The manual's commands and examples, run as they stand but on a small budget, and the answers that it quotes."""

import glob
import re
import shlex
import shutil

import pytest
from lab import ON_CPU, ROOT, SMALL

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A large experiment is narrowed to a corner of itself.
NARROWED = {
    "chomsky": ["task=even_pairs,duplicate", "pe=rope"],
    "coupling": ["task.test_lengths=[20]"],
    "grid": ["task=direction", "mask=window"],
    "generalisation": ["task=copy"],
    "length": ["mask=window"],
    "nope": ["pool=mean"],
    "sets": ["pool=max"],
}


def run_command(lab, line):
    """Return what the command printed."""
    words = [
        match for word in shlex.split(line, comments=True) for match in (glob.glob(word) if "*" in word else [word])
    ]
    if words[:1] != ["permlab"]:  # make, pip and TensorBoard have tests of their own
        return ""
    if words[1] == "train" or "--deep" in words:
        narrowed = [each for word in words for each in NARROWED.get(word.removeprefix("experiment="), [])]
        words += [*SMALL, ON_CPU, *narrowed, "seed=0", "hydra.launcher.n_jobs=1"]
    outcome = lab.command(*words[1:])
    assert outcome.status == 0, f"{line}\n{outcome.text}"
    return outcome.text


def on_one_line(text):
    return " ".join(text.split())


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_print_what_is_quoted_below_them(lab, page):
    shutil.copytree(ROOT / "examples", lab.folder / "examples")
    blocks = re.findall(r"(?ms)^```(sh|python|yaml)\n(.*?)^```\n\n?((?:> [^\n]*\n)*)", page.read_text())
    if not blocks:
        pytest.skip("the page shows no commands")
    for language, code, quote in blocks:
        if file := re.match(r"# (\S+\.(py|yaml))\n", code):
            lab.write(file[1], code)
        elif language == "python":
            exec(code, {})
        elif language == "sh":
            printed = "".join(run_command(lab, line) for line in code.splitlines())
            assert on_one_line(re.sub(r"(?m)^> ", "", quote)) in on_one_line(printed)


def table_cells(text):
    """The cells of the table that starts with the column `task`, line after line, with numbers as floats."""
    lines = text[re.search(r"(?m)^task  ", text).start() :].splitlines()
    lines = [line for line in lines if not line.startswith("─")][:9]
    cells = [cell for line in lines for cell in re.split(r"  +", line.strip())]
    return [float(cell) if cell[0].isdigit() else cell for cell in cells]


@pytest.mark.slow
def test_the_readmes_sweep_prints_its_table(lab):
    readme = (ROOT / "README.md").read_text()
    overrides = re.search(r"(?m)^permlab train (.*)", readme)[1].split()
    # Another CPU rounds differently, which moves a trained model's accuracy a little.
    assert table_cells(lab.finish(*overrides)) == pytest.approx(table_cells(readme), abs=0.02)


@pytest.mark.models
@pytest.mark.parametrize("name", ["audit.md", "shuffle-test.md"])
def test_examples_with_pretrained_models_run(name):
    blocks = re.findall(r"(?ms)^```python models\n(.*?)^```", (ROOT / "docs" / name).read_text())
    assert blocks
    exec("\n".join(blocks).replace("seconds=60", "max_calls=20"), {})


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)
