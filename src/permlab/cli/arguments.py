"""The arguments of the `permlab` command, and its help."""

import argparse
from typing import Any

from permlab import __version__
from permlab.settings import user_path

# The options of a Hydra application that `permlab train` lacks, each with what to do in its place.
INSTEAD_OF_HYDRA_OPTION = {
    **dict.fromkeys(["--info", "-i"], "Use --cfg all for the whole config, or --help for the groups' options."),
    "--hydra-help": "Use --cfg hydra for Hydra's own settings, or --help.",
    **dict.fromkeys(
        ["--config-name", "-cn", "--config-path", "-cp"],
        "Save your YAML as DIR/experiment/NAME.yaml, and use --config-dir DIR experiment=NAME.",
    ),
    **dict.fromkeys(["--run", "-r"], "Leave it out: one run is the default."),
    **dict.fromkeys(["--shell-completion", "-sc"], "Use --help to see the groups' options."),
    "--experimental-rerun": "Run the original command again. It is in the run's result.json.",
}

TRAIN_EXAMPLES = """
common settings (--cfg prints them all):
  seed  output_dir  trainer.max_steps  data.batch_size  optimizer.lr
  model.layers  model.width  model.heads  task.length  task.test_lengths

examples:
  permlab train experiment=quickstart
  permlab train -m task=sorted,sum_threshold pe=none,rope mask=none,causal seed=0,1,2
  permlab train task=file task.path=reviews.csv task.label=stars pe=rope"""

_ASK_EXAMPLES = """\
common settings:
  task.label=COLUMN      the column to predict
  task.input=[A,B]       the columns to predict it from (default: all the others)
  task.group=COLUMN      rows that share this value, such as a patient, stay in one split
  task.sequence=COLUMN   for a file with a line for each event: the column that says whose event it is
  task.time=COLUMN       the column that puts events or steps in order
  task.window=N          forecast a time series from its last N steps
  task.test_path=FILE    a separate file of test rows
  metric=NAME            the score to compare, such as f1, auroc or rmse
  margin=X               the smallest gain in that score that matters to you
  seed=N                 the seed of the split (default: 0)
  output_dir=DIR         where to write the report

examples:
  permlab ask reviews.csv task.label=stars
  permlab ask events.csv task.sequence=case task.time=time task.input=event task.label=late
  permlab ask sales.csv task.time=date task.label=units task.window=12"""

_RUN_OR_BEST = "a run's folder, or a sweep's folder to use its best run"


def parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """Return the parser of the whole command, and that of each subcommand by its name."""
    parser = argparse.ArgumentParser(
        "permlab",
        description="Does order matter to my task, and can my model see it?",
        epilog="Run `permlab COMMAND --help` for a command's options.",
    )
    parser.add_argument("--version", action="version", version=f"permlab {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add_command(name: str, summary: str, **options: Any) -> argparse.ArgumentParser:
        formatter = argparse.RawDescriptionHelpFormatter
        return commands.add_parser(name, help=summary, description=summary, formatter_class=formatter, **options)

    def add_settings(command: argparse.ArgumentParser, name: str, metavar: str, help: str) -> None:
        command.add_argument(name, nargs="*", default=[], metavar=metavar, help=help)

    def add_output(command: argparse.ArgumentParser, metavar: str, help: str) -> None:
        command.add_argument("-o", "--output", type=user_path, metavar=metavar, help=help)

    ask = add_command("ask", "find out whether order matters in a data file", epilog=_ASK_EXAMPLES)
    ask.add_argument(
        "arguments", nargs="+", metavar="FILE|NAME=VALUE", help="one or more data files, and any of the settings below"
    )
    ask.add_argument(
        "--deep", action="store_true", help="also train Transformers with and without order, which takes minutes"
    )

    train = add_command("train", "train one model or a sweep of models, and write a report", add_help=False)
    add_settings(train, "overrides", "NAME=VALUE", "a group's option, such as pe=rope, or a setting, such as seed=1")
    train.add_argument("-h", "--help", action="store_true", help="show this help message and exit")
    train.add_argument(
        "-m", "--multirun", action="store_true", help="train every combination of values, as in pe=none,rope seed=0,1"
    )
    train.add_argument(
        "-c", "--cfg", action="store_true", help="print the first run's config and exit; --cfg hydra prints Hydra's own"
    )
    train.add_argument("-p", "--package", metavar="SECTION", help="with --cfg: print only this section, such as model")
    train.add_argument("--resolve", action="store_true", help=argparse.SUPPRESS)  # Hydra's option; --cfg always does

    evaluate = add_command("evaluate", "score trained runs at other lengths, on another file or by other metrics")
    evaluate.add_argument(
        "folder", type=user_path, metavar="FOLDER", help="a run's folder, or a sweep's folder to score all its runs"
    )
    add_settings(
        evaluate, "overrides", "NAME=VALUE", "such as task.test_lengths=[40], task.test_path=new.csv or metrics=[f1]"
    )

    report = add_command("report", "write report.html, results.csv and summary.json for a folder of runs")
    report.add_argument("folder", type=user_path, metavar="DIR", help="the output folder of one or more sweeps")
    add_settings(
        report,
        "arguments",
        "NAME=VALUE",
        "report only on the runs that match, as in pe=rope,alibi. tune=[optimizer.lr] names the settings whose best "
        "value is chosen on the validation rows",
    )
    report.add_argument("--against", metavar="NAME=VALUE", help="the baseline to compare with, such as pe=rope")
    add_output(report, "FOLDER", "where to write the report (default: DIR)")

    audit = add_command("audit", "find the reorderings of its input that a model is blind to")
    audit.add_argument(
        "target",
        metavar="TARGET",
        help=f"{_RUN_OR_BEST}; or FILE.py:FUNCTION or MODULE:FUNCTION, a function that returns a model and an example "
        "input",
    )
    add_settings(audit, "overrides", "task.NAME=VALUE", "with --data: how to read the file")
    audit.add_argument(
        "--data",
        type=user_path,
        metavar="FILE",
        help="in place of the audit, shuffle this file's rows to measure how much of a run's score depends on order",
    )
    add_output(audit, "PAGE", "with --data: also write the result as an HTML page")
    audit.add_argument("--metric", metavar="NAME", help="with --data: the score to measure, such as f1 or auroc")
    audit.add_argument(
        "--kind",
        choices=["invariant", "equivariant"],
        help="whether the output should stay the same, or move with the input (default: measured)",
    )
    audit.add_argument(
        "--axes",
        action="append",
        metavar="[NAME=]A[,B]",
        help="the axes to reorder, as in --axes 2, or once for each input, as in --axes x=1 --axes adjacency=1,2",
    )
    audit.add_argument("--fixed", type=integers, metavar="P[,Q...]", help="positions that stay, as in --fixed=0,-1")
    audit.add_argument("--mask", metavar="NAME", help="the input that marks the padding")
    audit.add_argument(
        "--reorder", metavar="MODULE:FUNCTION", help="your own f(example, permutation) that returns a reordered example"
    )
    audit.add_argument(
        "--length", type=int, metavar="N", help="the row length to audit a run at, or how many things --reorder moves"
    )
    audit.add_argument(
        "--grid", type=integers, metavar="H,W", help="also try the mirrors, rotations and shifts of an H x W grid"
    )
    audit.add_argument("--seconds", type=float, metavar="S", help="stop after about this many seconds")
    audit.add_argument("--max-calls", type=int, metavar="N", help="stop after this many calls of the model")
    audit.add_argument("--seed", type=int, metavar="N", help="the seed of the random reorderings (default: 0)")

    predict = add_command("predict", "label the rows of a file with a trained run, or generate text")
    predict.add_argument("folder", type=user_path, metavar="FOLDER", help=_RUN_OR_BEST)
    predict.add_argument(
        "file", type=user_path, nargs="?", metavar="FILE", help="the rows to label; for task=text, an optional prompt"
    )
    add_settings(predict, "overrides", "task.NAME=VALUE", "how to read FILE, if that is not clear from the run")
    add_output(predict, "PATH", "where to write the CSV or the text (default: standard output)")
    predict.add_argument("--length", type=int, metavar="N", help="for text: the number of characters (default: 500)")
    predict.add_argument(
        "--temperature", type=float, metavar="T", help="for text: 0 always takes the likeliest character (default: 1)"
    )
    predict.add_argument("--seed", type=int, metavar="N", help="for text: the seed of the sampling (default: 0)")

    inspect = add_command("inspect", "write a page on a trained run's errors, attention and positional encoding")
    inspect.add_argument("folder", type=user_path, metavar="FOLDER", help=_RUN_OR_BEST)
    add_settings(
        inspect,
        "arguments",
        "FILE|task.NAME=VALUE",
        "a file to use in place of the run's test rows, and how to read it; or task.test_lengths=[20,40]",
    )
    add_output(inspect, "PAGE", "where to write the page (default: outputs/inspect.html)")

    demo = add_command("demo", "show that attention alone is blind to order, in numbers and on a page")
    add_output(demo, "PAGE", "where to write the page (default: outputs/demo.html)")

    for command in (evaluate, audit):
        command.add_argument("--json", action="store_true", help="print the result as JSON")
    for command in (ask, train, evaluate, audit, predict, inspect):
        command.add_argument(
            "-cd", "--config-dir", type=user_path, metavar="DIR", help="a folder of your own YAML options and plug-ins"
        )
    for command in (evaluate, audit, predict, inspect):
        command.add_argument(
            "--trust", action="store_true", help="allow the run to import its plug-ins, which executes their code"
        )
    return parser, commands.choices


def integers(text: str) -> list[int]:
    """Parse "0,-1". argparse shows this function's name when it fails."""
    return list(map(int, text.split(",")))
