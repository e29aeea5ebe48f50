"""The `permlab` command. Each subcommand imports what it needs, so that help and mistakes answer at once."""

import argparse
import io
import json
import os
import shlex
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any

from permlab.arguments import INSTEAD_OF_HYDRAS, TRAIN_EXAMPLES, parsers, user_path
from permlab.errors import PermlabError, SettingError, about_file

if TYPE_CHECKING:
    from permlab.job.trust import Trust
    from permlab.report.results import Results
    from permlab.runs.folder import StoredRun
    from permlab.sweep.planning import Sweep

_STOPS = (signal.SIGINT, signal.SIGTERM)


def _given(options: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: vars(options)[name] for name in names if vars(options)[name] is not None}


def _files_among(words: list[str]) -> list[str]:
    return [word for word in words if "=" not in word or user_path(word).is_file()]


def _best_run(path: Path) -> "StoredRun":
    from permlab.report.best_run import chosen_run
    from permlab.runs.folder import RunFolder

    return RunFolder(chosen_run(path)).open()


def _audit(options: argparse.Namespace, trust: "Trust") -> None:
    shared = _given(options, "fixed", "seconds", "max_calls", "seed")
    for_search = _given(options, "kind", "axes", "mask", "reorder", "length", "grid")
    if options.data is None:
        if options.overrides or options.output or options.metric:
            raise SettingError("task.* settings, --metric and --output go with --data FILE.")
        from permlab.commands.audit import audit_target

        return audit_target(options.target, trust, shared | for_search, options.json)
    if for_search:
        raise SettingError(f"--{next(iter(for_search))} does not go with --data: drop one.")
    from permlab.commands.outputs import output_file

    run = _best_run(user_path(options.target))
    page = options.output and output_file(options.output, run, options.data, trust.config_dir)
    from permlab.commands.shuffle import shuffle_file

    shared |= _given(options, "metric")
    test = shuffle_file(run, options.data, options.overrides, trust, shared)
    print(json.dumps(test.to_dict(), indent=1) if options.json else test)
    if page:
        print(f"Page: {test.save(page.path)}", file=sys.stderr)


def _train(options: argparse.Namespace, arguments: list[str], config_dir: Path | None) -> int:
    from permlab.sweep.composer import describe_groups
    from permlab.sweep.planning import plan_sweep

    if options.help:
        print(parsers()[1]["train"].format_help(), describe_groups(config_dir), TRAIN_EXAMPLES, sep="\n", end="")
        return 0
    if options.package and not options.cfg:
        raise SettingError("--package goes with --cfg job.")
    parts = [each for each in options.overrides if options.cfg and each in ("job", "hydra", "all")]  # as in Hydra
    overrides = [each for each in options.overrides if each not in parts]
    sweep = plan_sweep(overrides, config_dir, options.multirun, shlex.join(["permlab", "train", *arguments]))
    if options.cfg:
        print(sweep.as_yaml(parts[0] if parts else "job", options.package), end="")
        return 0
    return _sweep(sweep)


def _evaluate(options: argparse.Namespace, trust: "Trust") -> None:
    from permlab.report.results_table import table_of_scores
    from permlab.sweep.evaluating import evaluate_runs

    with redirect_stdout(sys.stderr):  # a plug-in may print
        found, notes = evaluate_runs(options.folder, options.overrides, trust)
    for note in notes:
        print(note, file=sys.stderr)
    print(json.dumps(found, indent=1) if options.json else table_of_scores(found))


def _ask(options: argparse.Namespace, arguments: list[str], config_dir: Path | None) -> int:
    from permlab.report.answer_page import write_answer
    from permlab.report.terminal import short_path
    from permlab.scorers import scorer_named
    from permlab.sweep.overrides import quote
    from permlab.sweep.planning import plan_sweep
    from permlab.sweep.quick_learners import ask_about_file, with_metric

    files = _files_among(options.words)
    if not files or any(word.lstrip("+").startswith("task.path=") for word in options.words):
        raise SettingError("Name a file or several, without task.path=. A file of test rows goes in task.test_path.")
    path = files[0] if len(files) == 1 else f"[{','.join(map(quote, files))}]"
    if any(word.lstrip("+").startswith("task.metric=") for word in options.words):
        raise SettingError("Write metric=, without task.")
    metrics = [word for word in options.words if word.lstrip("+").startswith("metric=") and word not in files]
    overrides = [f"task.path={path}", *(word for word in options.words if word not in (*files, *metrics))]
    metric = scorer_named(metrics[-1].partition("=")[2]).name if metrics else None
    command = shlex.join(["permlab", "ask", *arguments])
    if options.deep:
        overrides = with_metric(overrides, metric) if metric else overrides
        return _sweep(plan_sweep(["experiment=order_matters", *overrides], config_dir, command=command))
    answer, folder = ask_about_file(overrides, metric, config_dir)
    names = ", ".join(Path(file).name for file in files)
    print(*answer.notes, "", answer, sep="\n")
    print(f"Report: {short_path(write_answer(answer, names, command, folder))}")
    return 0


def _sweep(sweep: "Sweep") -> int:
    from permlab.report.results import Results
    from permlab.report.terminal import new_console
    from permlab.sweep.running import run_sweep

    in_foreground = sweep.is_debug or sweep.is_one_local_run
    manifest, failures = run_sweep(sweep, new_console(), in_foreground, owns_process=True)
    if not sweep.is_debug and (len(sweep.plans) > 1 or not failures):
        _report(Results.read(sweep.output_dir, manifest), after_sweep=True)
    return 1 if failures else 0


def _report(results: "Results", after_sweep: bool) -> None:
    from permlab.report.publishing import print_summary, report_folder, summarise, write_report
    from permlab.report.terminal import new_console, short_path

    folder = report_folder(results)
    summary, console = summarise(results), new_console()
    try:
        page = write_report(results, summary, folder)
    finally:
        print_summary(results, summary, console, after_sweep)
    console.print(f"Report: {short_path(page)}")


def _run(command: str, options: argparse.Namespace, arguments: list[str]) -> int:
    from permlab.job.trust import Trust
    from permlab.runs.plugins import config_folder

    config_dir = config_folder(getattr(options, "config_dir", None))
    trust = Trust(config_dir, getattr(options, "trust", False))
    if command in ("ask", "train"):
        return (_ask if command == "ask" else _train)(options, arguments, config_dir)
    if command == "report":
        from permlab.report.results import read_results

        _report(read_results(options.folder), after_sweep=False)
    elif command == "evaluate":
        _evaluate(options, trust)
    elif command == "audit":
        _audit(options, trust)
    elif command == "predict":
        from permlab.commands.predict import predict

        given = _given(options, "length", "temperature", "seed")
        predict(_best_run(options.folder), options.file, options.overrides, trust, options.output, given)
    elif command == "inspect":
        from permlab.commands.inspect import inspect_run

        files = _files_among(options.words)
        overrides = [word for word in options.words if word not in files]
        inspect_run(_best_run(options.folder), list(map(user_path, files)), overrides, trust, options.output)
    else:
        from permlab.commands.demo import demo

        demo(options.output)
    return 0


def _interrupt(number: int, frame: FrameType | None) -> None:
    for stop in _STOPS:  # a second signal must not cut the clean-up short
        signal.signal(stop, signal.SIG_IGN)
    raise KeyboardInterrupt(number)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, such as `["train", "pe=rope"]`, and return its exit status."""
    command, *rest = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    parser, commands = parsers()
    if command not in commands:
        parser.parse_args([command, *rest])  # shows the help, the version or the mistake, and exits
    for option in (word.partition("=")[0] for word in rest if command == "train"):
        if option in INSTEAD_OF_HYDRAS:
            print(f"Error: permlab has no {option}. {INSTEAD_OF_HYDRAS[option]}", file=sys.stderr)
            return 2
    options = commands[command].parse_intermixed_args(rest)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    stops = _STOPS if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, _interrupt) for number in stops}
    try:
        return _run(command, options, rest)
    except PermlabError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:  # as in `permlab predict ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        print(f"Error: {about_file(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as stop:
        advice = " Finished runs are kept. Run the same command again to continue." if command == "train" else ""
        print(f"Stopped.{advice}", file=sys.stderr, flush=True)
        return int(128 + (stop.args[0] if stop.args else signal.SIGINT))
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
