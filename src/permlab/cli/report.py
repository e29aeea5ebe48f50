"""`permlab report`."""

from argparse import Namespace

from permlab.report.publishing import print_summary, report_folder, summarise, write_report
from permlab.report.results import Results, read_results
from permlab.report.terminal import new_console, short_path


def run(options: Namespace) -> None:
    publish(read_results(options.folder), after_sweep=False)


def publish(results: Results, after_sweep: bool) -> None:
    """Write the report's files and print its summary, which is printed even if the files cannot be written."""
    folder = report_folder(results)
    summary = summarise(results)
    console = new_console()
    try:
        page = write_report(results, summary, folder)
    finally:
        print_summary(results, summary, console, after_sweep)
    console.print(f"Report: {short_path(page)}")
