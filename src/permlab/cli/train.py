"""`permlab train`."""

from argparse import Namespace

from permlab.cli.arguments import TRAIN_EXAMPLES, parsers
from permlab.errors import SettingError
from permlab.runs.plugins import config_folder
from permlab.sweep.composer import describe_groups
from permlab.sweep.planning import Sweep, plan_sweep

_CONFIG_PARTS = ("job", "hydra", "all")  # what may follow --cfg, as in Hydra


def run(options: Namespace) -> int:
    config_dir = config_folder(options.config_dir)
    if options.help:
        usage = parsers()[1]["train"].format_help()
        print(usage, describe_groups(config_dir), TRAIN_EXAMPLES, sep="\n", end="")
        return 0
    if options.package and not options.cfg:
        raise SettingError("--package goes with --cfg job.")
    parts = [word for word in options.overrides if options.cfg and word in _CONFIG_PARTS]
    overrides = [word for word in options.overrides if word not in parts]
    sweep = plan_sweep(overrides, config_dir, options.multirun, options.command_line)
    if options.cfg:
        print(sweep.as_yaml(parts[0] if parts else "job", options.package), end="")
        return 0
    return train_and_report(sweep)


def train_and_report(sweep: Sweep) -> int:
    """Run the sweep, print and write its report, and return the exit status."""
    # Imported here, so that --help and --cfg do not wait for them.
    from permlab.report.terminal import new_console
    from permlab.sweep.running import run_sweep

    in_foreground = sweep.is_debug or sweep.is_one_local_run
    manifest, failures = run_sweep(sweep, new_console(), in_foreground, owns_process=True)
    has_results = len(sweep.plans) > 1 or not failures
    if has_results and not sweep.is_debug:
        from permlab.cli.report import publish
        from permlab.report.publishing import Report
        from permlab.report.results import Results
        from permlab.sweep.scoreboard import write_scoreboard

        results = Results.read(sweep.output_dir, manifest)
        publish(Report(results), after_sweep=True)
        write_scoreboard(results)
    return 1 if failures else 0
