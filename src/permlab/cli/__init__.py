"""The `permlab` command.

Each subcommand is a module of this package with a function `run(options)`, which may return an exit status. Only the
chosen one is imported, so that help and usage errors appear at once.
"""

import io
import os
import shlex
import signal
import sys
import threading
from collections.abc import Sequence
from importlib import import_module
from types import FrameType

from permlab.cli.arguments import INSTEAD_OF_HYDRA_OPTION, parsers
from permlab.errors import PermlabError, about_file

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def _raise_interrupt(number: int, frame: FrameType | None) -> None:
    for stop in _STOP_SIGNALS:  # a second signal must not cut the clean-up short
        signal.signal(stop, signal.SIG_IGN)
    raise KeyboardInterrupt(number)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, such as `["train", "pe=rope"]`, and return its exit status. The default is `sys.argv`."""
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    parser, commands = parsers()
    if command not in commands:
        parser.parse_args([command, *rest])  # prints the help, the version or the usage error, and exits
    for argument in rest:
        option = argument.partition("=")[0]
        if command == "train" and option in INSTEAD_OF_HYDRA_OPTION:
            print(f"Error: permlab has no {option}. {INSTEAD_OF_HYDRA_OPTION[option]}", file=sys.stderr)
            return 2
    options = commands[command].parse_intermixed_args(rest)
    options.command_line = shlex.join(["permlab", command, *rest])

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # the terminal's encoding may lack signs such as ±
    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():
        previous_handlers = {number: signal.signal(number, _raise_interrupt) for number in _STOP_SIGNALS}
    try:
        from permlab.runs.machine import import_without_gc  # --help need not wait for it

        load = import_without_gc if arguments is None else import_module  # a caller's process is left as it is
        return load(f"permlab.cli.{command}").run(options) or 0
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
        is_sweep = command == "train" or getattr(options, "deep", False)
        advice = " Finished runs are kept. Run the same command again to continue." if is_sweep else ""
        print(f"Stopped.{advice}", file=sys.stderr, flush=True)
        return 128 + (stop.args[0] if stop.args else signal.SIGINT)
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
