"""Everything that users wait for, on a small input and on one that is ten times as large.

    python benchmarks/everything.py [SRC] [WORD ...]

SRC is the `src` folder of another checkout, which is then measured too. WORDs choose the jobs whose names hold one.
Commands are timed whole. Python calls are timed in a new process, with their imports but without their inputs' set-up.
"""

import shutil
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from asking import LOG_SETTINGS, log, texts
from measuring import PERMLAB, measure

CPU = "trainer.accelerator=cpu"
TIMED = "import time; {setup}; start = time.perf_counter(); {call}; print(time.perf_counter() - start)"
TEXTS = "import pandas as pd; rows = pd.read_csv('{folder}/texts.csv'); X, y = rows['text'].tolist(), rows['label']"
BAG = (
    f"{TEXTS}; from sklearn.feature_extraction.text import TfidfVectorizer; "
    "from sklearn.linear_model import LogisticRegression; from sklearn.pipeline import make_pipeline; "
    "model = make_pipeline(TfidfVectorizer(ngram_range=(1, 2), max_features=5000), LogisticRegression()).fit(X, y)"
)
SWEEP = f"train -m seed=range(0,{{runs}}) {CPU} trainer.max_steps=30 output_dir={{folder}}/sweep"
ON_TEXTS = f"task=file task.path={{folder}}/texts.csv pe=rope {CPU} trainer.max_steps=100"
SERIES = "import numpy as np; X, y = np.load('{folder}/series.npz').values()"
OPTIONS = f"{TEXTS}; X = [text.split()[:4] for text in X]"
LAYER = "import torch; model = torch.nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)"

# Later commands read what earlier ones wrote.
COMMANDS = {
    "train, 300 steps": f"train pe=learned {CPU} trainer.max_steps={{steps}} output_dir={{folder}}/one",
    "train, 4 runs of 30 steps": SWEEP,
    "train again, with nothing to do": SWEEP,
    "report on those runs": "report {folder}/sweep",
    "train on 2,000 texts": f"train {ON_TEXTS} output_dir={{folder}}/file",
    "predict 2,000 texts": "predict {folder}/file {folder}/new.csv",
    "evaluate on 2,000 texts": "evaluate {folder}/file task.test_path={folder}/new.csv",
    "inspect that run": "inspect {folder}/file",
    "audit --data on 2,000 texts": "audit {folder}/file --data {folder}/new.csv",
    "audit that run at length 16": "audit {folder}/file --length {length}",
    "ask on 2,000 texts": "ask {folder}/texts.csv",
    "ask on 5,000 events": f"ask {{folder}}/log.csv {' '.join(LOG_SETTINGS)} task.label=label",
}
WITHOUT_A_SIZE = {
    "--help": ("--help", 0),
    "demo": ("demo", 0),
    "refusing a misspelt option": ("train pe=ropes", 2),
    "refusing a missing column": ("ask {folder}/texts.csv task.label=lable", 2),
}
CALLS = {
    "order_matters on 200 series": (SERIES, "permlab.order_matters(X, y)"),
    "shuffle_test of a classifier on 2,000 texts": (BAG, "permlab.shuffle_test(model, X, y)"),
    "shuffle_test of an embedder on 2,000 texts": (
        BAG,
        "permlab.shuffle_test(model[0].transform, X, output='embedding')",
    ),
    "shuffle_test of a chooser on 2,000 rows": (OPTIONS, "permlab.shuffle_test(lambda rows: [0], X, output='choice')"),
    "audit of a layer at length 16": (LAYER, "permlab.audit(model, torch.randn(2, {length}, 32))"),
    "load": ("import glob", "permlab.load(glob.glob('{folder}/file/*/result.json')[0].removesuffix('result.json'))"),
    "read_results of 4 runs": ("pass", "permlab.read_results('{folder}/sweep').to_pandas()"),
}
AEON = (
    "from aeon.classification.convolution_based import MiniRocketClassifier; "
    "from sklearn.model_selection import cross_val_score; "
    "cross_val_score(MiniRocketClassifier(n_jobs=2), X[:, None], y)"
)


def write_inputs(folder: Path, size: int) -> None:
    texts(2000 * size).to_csv(folder / "texts.csv", index=False)
    texts(2000 * size).to_csv(folder / "new.csv", index=False)
    log(5000 * size, 500 * size).to_csv(folder / "log.csv", index=False)
    walks = np.random.default_rng(size).normal(size=(200 * size, 128)).cumsum(1)
    np.savez(folder / "series.npz", walks, walks.argmax(1) > walks.argmin(1))


def cell(job: str | tuple, source: str | None, folder: Path, size: int) -> str:
    values = {"folder": folder, "steps": 300 * size, "runs": 4 * size, "length": 16 * size}
    try:
        if isinstance(job, tuple) and isinstance(job[1], str):
            code = TIMED.format(setup=job[0], call=f"import permlab; {job[1]}").format(**values)
            found = measure([sys.executable, "-c", code], source)
            found = found._replace(seconds=float(found.output.split()[-1]))
        else:
            line, status = job if isinstance(job, tuple) else (job, 0)
            found = measure([*PERMLAB, *line.format(**values).split()], source, status)
    except SystemExit:
        if source is None:
            raise
        return "-"  # the other checkout cannot do it
    return f"{found.seconds:.1f} s, {max(found.megabytes):.0f} MB"


def main(arguments: list[str]) -> None:
    sources = [None, *(each for each in arguments if Path(each).is_dir())]
    words = [each for each in arguments if each not in sources]
    peers = {"aeon's MiniRocket in 5 folds on 200 series": (SERIES, AEON)} if find_spec("aeon") else {}
    with tempfile.TemporaryDirectory() as top:
        folders = {
            (source, size): Path(top, f"{index}_{size}") for index, source in enumerate(sources) for size in (1, 10)
        }
        for size in (1, 10):
            folders[None, size].mkdir()
            write_inputs(folders[None, size], size)
            for source in sources[1:]:
                shutil.copytree(folders[None, size], folders[source, size])
        for name, job in (WITHOUT_A_SIZE | COMMANDS | CALLS | peers).items():
            if not words or any(word in name for word in words):
                cells = [
                    "" if size > 1 and name in WITHOUT_A_SIZE else cell(job, source, folder, size)
                    for (source, size), folder in folders.items()
                ]
                print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
