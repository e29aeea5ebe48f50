"""The arguments of the `permlab` command, and its help."""

import argparse

from permlab import __version__
from permlab.settings import user_path

INSTEAD_OF_HYDRAS = {
    **dict.fromkeys(["--info", "-i"], "Type --cfg all for the whole config, or --help for the groups' options."),
    "--hydra-help": "Type --cfg hydra for Hydra's own settings, or --help.",
    **dict.fromkeys(
        ["--config-name", "-cn", "--config-path", "-cp"],
        "Put your YAML in DIR/experiment, and type --config-dir DIR experiment=NAME.",
    ),
    **dict.fromkeys(["--run", "-r"], "Leave it out: one run is the default."),
    **dict.fromkeys(["--shell-completion", "-sc"], "Type --help for the groups' options."),
    "--experimental-rerun": "Type the run's command again, which its result.json holds.",
}
TRAIN_EXAMPLES = """\
examples:
  permlab train experiment=quickstart
  permlab train -m task=sorted,sum_threshold pe=none,rope mask=none,causal seed=0,1,2
  permlab train task=file task.path=reviews.csv task.label=stars pe=rope

common settings (--cfg lists all):
  seed  output_dir  trainer.max_steps  data.batch_size  optimizer.lr
  model.layers  model.width  model.heads  task.length  task.test_lengths
"""


def parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    parser = argparse.ArgumentParser("permlab", description="Does order matter to my task, and can my model see it?")
    parser.add_argument("--version", action="version", version=f"permlab {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add(name: str, summary: str, **options: bool) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, **options)  # type: ignore[arg-type]

    ask = add("ask", "say whether order matters in a file, with quick learners")
    ask.add_argument(
        "words", nargs="+", metavar="FILE... [NAME=VALUE ...]", help="task.* settings, metric, seed and output_dir"
    )
    ask.add_argument("--deep", action="store_true", help="add Transformers and their blind twins, which takes minutes")
    train = add("train", "train one run or a sweep, and report on it", add_help=False)
    train.add_argument("overrides", nargs="*", metavar="NAME=VALUE", help="a group's option or a setting")
    train.add_argument("-m", "--multirun", action="store_true", help="sweep over values that are joined by commas")
    train.add_argument(
        "-c", "--cfg", action="store_true", help="print the first run's config and stop; --cfg hydra prints Hydra's own"
    )
    train.add_argument("-p", "--package", metavar="SECTION", help="with --cfg: print only this section, such as model")
    train.add_argument("--resolve", action="store_true", help=argparse.SUPPRESS)  # Hydra's habit; it always is
    train.add_argument("-h", "--help", action="store_true", help="show this help, with the groups' options")
    evaluate = add("evaluate", "score stored weights at other lengths, on another file or by other metrics")
    evaluate.add_argument("folder", type=user_path, metavar="FOLDER", help="a run's, or a sweep's for all its runs")
    evaluate.add_argument(
        "overrides", nargs="*", default=[], metavar="NAME=VALUE", help="task.test_lengths, task.test_path or metrics"
    )
    evaluate.add_argument("--json", action="store_true", help="print JSON")
    report = add("report", "write report.html, results.csv and summary.json for a folder of runs")
    report.add_argument("folder", type=user_path, metavar="DIR")
    report.add_argument(
        "words",
        nargs="*",
        default=[],
        metavar="NAME=VALUE",
        help="keep only the runs that match, as in pe=rope,alibi; or tune=[NAME], to choose on validation",
    )
    report.add_argument("--against", metavar="NAME=VALUE", help="the baseline of the differences, as in pe=rope")
    report.add_argument("-o", "--output", type=user_path, metavar="FOLDER", help="write here and not in DIR")
    audit = add("audit", "find the reorderings that a model cannot see")
    audit.add_argument("target", help="a run's or sweep's folder, or module:function, which gives model and example")
    audit.add_argument("overrides", nargs="*", default=[], metavar="task.NAME=VALUE", help="how to read --data")
    audit.add_argument(
        "--data", type=user_path, metavar="FILE", help="for a run: do a shuffle test on this file's rows"
    )
    audit.add_argument("-o", "--output", type=user_path, metavar="PAGE", help="with --data: also save a page")
    audit.add_argument("--metric", help="with --data: as for permlab ask")
    audit.add_argument("--json", action="store_true", help="print JSON")
    audit.add_argument("--kind", choices=["invariant", "equivariant"], help="by default it is measured")
    audit.add_argument("--axes", action="append", metavar="[NAME=]A[,B]", help="what moves; once for each input")
    audit.add_argument("--fixed", type=_positions, metavar="P[,Q...]", help="positions that stay, as in --fixed=0,-1")
    audit.add_argument("--mask", metavar="NAME", help="the input that marks padding")
    audit.add_argument("--reorder", metavar="MODULE:FUNCTION", help="f(example, permutation) -> example")
    audit.add_argument("--length", type=int, help="how many things --reorder moves; for a run, the length to audit")
    audit.add_argument("--grid", type=_positions, metavar="H,W", help="also try this grid's mirrors, turns and shifts")
    audit.add_argument("--seconds", type=float, help="a budget")
    audit.add_argument("--max-calls", type=int, help="a budget of calls of the model")
    audit.add_argument("--seed", type=int, help="0 by default")
    predict = add("predict", "label a file's rows as CSV, or write text, with a model that was trained on a file")
    predict.add_argument("folder", type=user_path, metavar="FOLDER", help="a run's, or a sweep's for its best run")
    predict.add_argument(
        "file", type=user_path, nargs="?", metavar="FILE", help="for a model of text: the prompt, if any"
    )
    predict.add_argument(
        "overrides", nargs="*", default=[], metavar="task.NAME=VALUE", help="how to read FILE, where it leaves doubt"
    )
    predict.add_argument("-o", "--output", type=user_path, help="write here and not to standard output")
    predict.add_argument("--length", type=int, help="for text: how many characters to write (500)")
    predict.add_argument("--temperature", type=float, help="for text: 0 takes the likeliest character (1)")
    predict.add_argument("--seed", type=int, help="for text (0)")
    inspect = add("inspect", "write a page on one trained run: its errors, its attention and its PE")
    inspect.add_argument("folder", type=user_path, metavar="FOLDER", help="a run's, or a sweep's for its best run")
    inspect.add_argument(
        "words",
        nargs="*",
        default=[],
        metavar="[FILE] [task.NAME=VALUE ...]",
        help="rows in place of the run's test rows, and how to read them; or task.test_lengths",
    )
    inspect.add_argument("-o", "--output", type=user_path, metavar="PAGE", help="default: outputs/inspect.html")

    demo = add("demo", "show by numbers and on a page that attention is blind to order")
    demo.add_argument("-o", "--output", type=user_path, help="default: outputs/demo.html")
    for command in (ask, train, evaluate, audit, predict, inspect):
        command.add_argument(
            "-cd", "--config-dir", type=user_path, metavar="DIR", help="a folder of your own options and code"
        )
    for command in (evaluate, audit, predict, inspect):
        command.add_argument(
            "--trust", action="store_true", help="let the run import its plug-ins, which runs their code"
        )
    return parser, commands.choices


def _positions(text: str) -> list[int]:
    return [int(each) for each in text.split(",")]
