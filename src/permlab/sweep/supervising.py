"""Seeing a sweep's runs through, whatever happens to them."""

import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from omegaconf import DictConfig
from rich.console import Console

from permlab.runs.folder import RunFolder
from permlab.runs.plan import Plan
from permlab.runs.ticket import Ticket
from permlab.sweep.launching import Launcher
from permlab.sweep.progress import Watcher


def supervise(master: DictConfig, output_dir: Path, runs: list[tuple[Plan, RunFolder]], console: Console) -> int:
    """Train `runs`, and return how many failed. The launcher works in a thread, so that this one can watch."""
    with _working_folder(output_dir) as folder:
        tickets = [Ticket(folder / f"{index}.json", *run) for index, run in enumerate(runs)]
        for ticket in tickets:
            ticket.write()
        launcher, watcher = Launcher(master, folder, tickets), Watcher(console, tickets, folder / "status")
        if len(tickets) > 1:
            how = f"{launcher.workers} at a time" if launcher.is_local else f"with hydra/launcher={launcher.name}"
            console.print(f"Training {len(tickets)} runs, {how}.")
        errors: list[BaseException] = []
        ended = threading.Event()  # an interrupted Thread.join would take the thread for dead

        def launch() -> None:
            try:
                with closing(launcher):
                    launcher.run(watcher.take, watcher.has_ended)
            except BaseException as error:
                errors.append(error)
            ended.set()

        thread = threading.Thread(target=launch, name="launcher", daemon=True)
        try:
            thread.start()
            if console.is_terminal:
                watcher.bar.start()
            while not ended.wait(0.25):
                watcher.poll()
        except BaseException:
            launcher.stop()
            raise
        finally:
            if console.is_terminal:
                watcher.bar.stop()
        if errors:
            raise errors[0]
        return sum(status.failed for status in watcher.ended.values())


@contextmanager
def _working_folder(output_dir: Path) -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(dir=output_dir / ".sweeps"))
    (folder / "status").mkdir()
    try:
        yield folder
    finally:
        shutil.rmtree(folder / "status", ignore_errors=True)
        for ticket in folder.glob("*.json"):
            ticket.unlink(missing_ok=True)
        with suppress(OSError):  # it stays if it holds a launcher's logs
            folder.rmdir()
