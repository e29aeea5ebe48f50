"""`permlab train`."""

import textwrap
from argparse import Namespace

from permlab.cli.arguments import TRAIN_EXAMPLES, parsers
from permlab.errors import SettingError
from permlab.runs.plan import as_yaml
from permlab.runs.plugins import config_folder
from permlab.sweep.composer import ALL_GROUPS, composing
from permlab.sweep.planning import Sweep, plan_sweep, to_plain


def run(options: Namespace) -> int:
    config_dir = config_folder(options.config_dir)
    if options.help:
        _, commands = parsers()
        print(commands["train"].format_help())
        print("config groups, each with its options (as in pe=rope):")
        with composing(config_dir) as composer:
            for group in ALL_GROUPS:
                line = f"  {group}: {', '.join(composer.options(group))}"
                print(textwrap.fill(line, 100, subsequent_indent="      "))
        print(TRAIN_EXAMPLES)
        return 0
    if options.package and not options.cfg:
        raise SettingError("--package only works together with --cfg, as in --cfg job --package model.")

    # As in Hydra, one of these arguments may follow --cfg. argparse puts it among the overrides.
    parts = [argument for argument in options.overrides if options.cfg and argument in ("job", "hydra", "all")]
    overrides = [argument for argument in options.overrides if argument not in parts]
    sweep = plan_sweep(overrides, config_dir, options.multirun, options.command_line)
    if options.cfg:
        _print_config(sweep, parts[0] if parts else "job", options.package)
        return 0
    return train_and_report(sweep)


def _print_config(sweep: Sweep, part: str, package: str | None) -> None:
    """Print the config of the first "job", or that of "hydra", or "all". `package` selects one section of it."""
    job = sweep.plans[0].config
    hydra = to_plain(sweep.hydra, resolve=False)
    section = {"job": job, "hydra": hydra, "all": hydra | job}[part]
    if package and package != "_global_":
        for name in package.split("."):
            if not (isinstance(section, dict) and name in section):
                raise SettingError(f"The config has no section {package}. Leave out --package: --cfg {part} shows all.")
            section = section[name]
    print(as_yaml(section).removesuffix("...\n"), end="")  # YAML ends a single value with three dots


def train_and_report(sweep: Sweep) -> int:
    """Run the sweep, print and write its report, and return the exit status."""
    # These imports are slow, and --help and --cfg do not need them.
    from permlab.report.table import new_console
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
