"""The manual's commands and examples, run as they stand but on a small budget."""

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
    words = [
        match for word in shlex.split(line, comments=True) for match in (glob.glob(word) if "*" in word else [word])
    ]
    if words[:1] != ["permlab"]:  # make, pip and TensorBoard have tests of their own
        return
    if words[1] == "train" or "--deep" in words:
        narrowed = [each for word in words for each in NARROWED.get(word.removeprefix("experiment="), [])]
        words += [*SMALL, ON_CPU, *narrowed, "seed=0", "hydra.launcher.n_jobs=1"]
    outcome = lab.command(*words[1:])
    assert outcome.status == 0, f"{line}\n{outcome.text}"


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(lab, page):
    shutil.copytree(ROOT / "examples", lab.folder / "examples")
    blocks = re.findall(r"(?ms)^```(sh|python|yaml)\n(.*?)^```", page.read_text())
    if not blocks:
        pytest.skip("the page shows no commands")
    for language, code in blocks:
        if file := re.match(r"# (\S+\.(py|yaml))\n", code):
            lab.write(file[1], code)
        elif language == "python":
            exec(code, {})
        elif language == "sh":
            for line in code.splitlines():
                run_command(lab, line)


@pytest.mark.models
@pytest.mark.parametrize("name", ["audit.md", "shuffle-test.md"])
def test_examples_with_pretrained_models_run(name):
    blocks = re.findall(r"(?ms)^```python models\n(.*?)^```", (ROOT / "docs" / name).read_text())
    assert blocks
    exec("\n".join(blocks).replace("seconds=60", "max_calls=20"), {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, heading in re.findall(r"\]\(([^)#:]+)(?:#([^)]+))?\)", page.read_text()):
        assert (page.parent / path).exists()
        text = (page.parent / path).read_text().lower().replace("'", "") if heading else ""
        assert not heading or f"# {heading.replace('-', ' ')}\n" in text
