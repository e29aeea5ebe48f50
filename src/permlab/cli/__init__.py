"""The `permlab` command.

Each subcommand is a module of this package with a function `run(options)`, which may return an exit status. Only the
chosen one is imported, so that help and mistakes answer at once.
"""

import atexit
import gc
import io
import os
import shlex
import signal
import sys
import threading
from collections.abc import Sequence
from importlib import import_module
from types import FrameType, ModuleType

from permlab.cli.arguments import INSTEAD_OF_HYDRAS, parsers
from permlab.errors import PermlabError, about_file

_STOPS = (signal.SIGINT, signal.SIGTERM)


def _interrupt(number: int, frame: FrameType | None) -> None:
    for stop in _STOPS:  # a second signal must not cut the clean-up short
        signal.signal(stop, signal.SIG_IGN)
    raise KeyboardInterrupt(number)


def _import_without_collecting(name: str) -> ModuleType:
    """Garbage collection would spend a sixth of a short command on looking through the libraries, also at the exit."""
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.freeze)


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
    options.command_line = shlex.join(["permlab", command, *rest])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    stops = _STOPS if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, _interrupt) for number in stops}
    try:
        load = _import_without_collecting if arguments is None else import_module  # a caller's process is left alone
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
        advice = " Finished runs are kept. Run the same command again to continue." if command == "train" else ""
        print(f"Stopped.{advice}", file=sys.stderr, flush=True)
        return int(128 + (stop.args[0] if stop.args else signal.SIGINT))
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
