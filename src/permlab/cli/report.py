"""`permlab report`: write and print the report on the runs in a folder."""

from argparse import Namespace

from permlab.report.publishing import Report
from permlab.report.results import read_results
from permlab.report.table import new_console, short_path


def run(options: Namespace) -> None:
    results = read_results(options.folder)
    against = None
    if options.arguments or options.against:
        from permlab.sweep.overrides import name_and_value, name_and_values  # Hydra is slow to import

        for name, values in map(name_and_values, options.arguments):
            if name == "tune":  # both tune=[a,b], which is one value, and tune=a,b
                results = results.tuned_by(values[0] if len(values) == 1 else values)
            else:
                results = results.matching(name, values)
        if options.against:
            against = name_and_value(options.against)
    publish(Report(results, against, options.output, options.command_line), after_sweep=False)


def publish(report: Report, after_sweep: bool) -> None:
    """Write the report's files and print its summary. The summary is printed even if the files cannot be written."""
    console = new_console()
    try:
        page = report.write()
    finally:
        report.print(console, after_sweep)
    console.print(f"Report: {short_path(page)}")
