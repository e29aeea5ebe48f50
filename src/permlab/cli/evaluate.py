"""`permlab evaluate`: score stored weights with other settings for testing."""

import json
import sys
from argparse import Namespace
from contextlib import redirect_stdout

from permlab.cli.options import trust_of
from permlab.report.table import table_of_scores
from permlab.sweep.evaluating import evaluate_runs


def run(options: Namespace) -> None:
    with redirect_stdout(sys.stderr):  # a plug-in may print, and stdout is for the result alone
        scores, notes = evaluate_runs(options.folder, options.overrides, trust_of(options))
    for note in notes:
        print(note, file=sys.stderr)
    print(json.dumps(scores, indent=1) if options.json else table_of_scores(scores))
