"""Digests of the code and the data files behind a run, taken without importing anything."""

import ast
import subprocess
import sys
import uuid
from collections.abc import Iterable, Iterator
from functools import cached_property
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from permlab.errors import SettingError
from permlab.runs.folder import RunFolder
from permlab.runs.integrity import file_checksum
from permlab.runs.plan import Fingerprint, Plan, digest, has_effect, is_installed, leaves

_PACKAGE = Path(__file__).parents[1]
# A plan holds the settings, and these only say where a run goes and how it is shown.
_WITHOUT_EFFECT = (
    "__",
    "cli/",
    "reorder",
    "report/",
    "runs/",
    "sweep/",
    "symmetry/shuffle/",
    "testing",
    "training/callbacks/progress_bar",
    "training/pictures",
    "training/tensorboard",
    "training/tracing",
    "verdict/",
)
MAIN = "__main__"
# A result records their versions, so their files are not plug-ins.
LIBRARIES = ("permlab", "torch", "lightning", "torchmetrics")


def _digest_of(path: Path) -> str:
    """Of a file's contents. A folder may be huge, so there of the names, sizes and times within it."""
    if path.is_dir():
        files = ((str(each.relative_to(path)), each.lstat()) for each in path.rglob("*"))
        return digest(sorted((name, status.st_size, status.st_mtime_ns) for name, status in files))
    return file_checksum(path)


def package_digest() -> str:
    files = {file.relative_to(_PACKAGE).as_posix(): file for file in _PACKAGE.rglob("*.py")}
    names = [name for name in files if not name.startswith(_WITHOUT_EFFECT)]
    names.append("runs/targets.py")  # it builds and seeds the model
    return digest({name: _digest_of(files[name]) for name in names})


def changed_file(plan: Plan) -> str | None:
    """A file that is no longer what the plan's fingerprint says. A folder may be the run's own cache."""
    fingerprint = plan.fingerprint
    start = {str(RunFolder(Path(plan.config["init_from"])).checkpoint): fingerprint.start} if fingerprint.start else {}
    for name, was in {**fingerprint.plugins, **fingerprint.data, **start}.items():
        file = Path(name)
        if not (file.is_dir() or name.startswith(f"{MAIN}.")) and (not file.exists() or _digest_of(file) != was):
            return str(file)
    return None


def git_commit(folder: str) -> str | None:
    """The commit that is checked out in `folder`, with "-dirty" if tracked files differ from it. None outside git."""
    command = ["git", "-C", folder, "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip() or None
    except OSError:
        return None


def source_folders(plugins: Iterable[str], code_paths: list[str]) -> list[str]:
    """Of the folders that Python imports from, those that hold some of the user's own files."""
    files = [Path(name) for name in plugins if not is_installed(Path(name))]
    folders = dict.fromkeys(str(Path(each).absolute()) for each in (*code_paths, *sys.path))
    return [folder for folder in folders if any(file.is_relative_to(folder) for file in files)]


def module_files(name: str, roots: list[str]) -> list[Path]:
    """The files that `import name` would run, for as much of the dotted name as is a module."""
    files = []
    for part in name.split("."):
        found = PathFinder.find_spec(part, roots)
        if found is None:
            break
        files += [Path(found.origin)] if found.origin else []
        # A namespace package's own list of folders would be looked up in sys.path again.
        roots = [str(Path(root, part)) for root in roots] if found.submodule_search_locations is not None else []
    return files


class Fingerprinter:
    """Takes the fingerprints of a sweep's runs, reading each file once."""

    def __init__(self, code_paths: list[str]) -> None:
        self._roots = [*code_paths, *sys.path]
        self._plugins: dict[str, dict[str, str]] = {}
        self._data: dict[str, str] = {}

    @cached_property
    def _package(self) -> str:
        return package_digest()

    def plugins(self, targets: Iterable[str]) -> dict[str, str]:
        """The digest of each of the user's files that these targets need."""
        return {file: each for target in targets for file, each in self._plugin(target).items()}

    def __call__(self, settings: dict[str, Any]) -> Fingerprint:
        """Files are listed in the order of their settings, so two that swap their contents do not pass for the same."""
        plugins, data = dict[str, str](), {}
        for name, value in leaves({name: settings[name] for name in sorted(settings) if has_effect(name)}):
            if name.endswith("_target_"):
                plugins |= self._plugin(str(value))
            elif isinstance(value, str) and _names_data(name, value):
                data[value] = self._data_digest(name, value)
        source = settings.get("init_from")
        start = source and self._data_digest("init_from", str(RunFolder(Path(source)).checkpoint))
        return Fingerprint(self._package, plugins, data, start)

    def _data_digest(self, setting: str, text: str) -> str:
        if text not in self._data:
            try:
                self._data[text] = _digest_of(Path(text))
            except OSError as error:
                raise SettingError(f"{setting}={text} cannot be read: {error.strerror}.") from error
        return self._data[text]

    def _plugin(self, target: str) -> dict[str, str]:
        """The plug-in's file, and those of the user's own files that it imports."""
        if target not in self._plugins and target.startswith(f"{MAIN}."):
            # No file need hold a script's or a notebook's code as it is now, so such a run is never reused.
            self._plugins[target] = {target: uuid.uuid4().hex[:10]}
        if target not in self._plugins:
            found: dict[str, str] = {}
            waiting = [] if target.partition(".")[0] in LIBRARIES else module_files(target, self._roots)
            while waiting:
                file = waiting.pop()
                if str(file) not in found:
                    found[str(file)] = _digest_of(file)
                    if not is_installed(file):
                        waiting += [each for each in self._imports(file) if not is_installed(each)]
            self._plugins[target] = found
        return self._plugins[target]

    def _imports(self, file: Path) -> Iterator[Path]:
        try:
            tree = ast.parse(file.read_bytes())
        except (SyntaxError, ValueError):  # the run will report it
            return
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                level, module = getattr(node, "level", 0), getattr(node, "module", None)
                for name in (".".join(filter(None, [module, alias.name])) for alias in node.names):
                    if level:
                        yield from module_files(name, [str(file.parents[level - 1])])
                    elif name.partition(".")[0] not in (*sys.stdlib_module_names, *LIBRARIES):
                        yield from module_files(name, self._roots)


def _names_data(setting: str, text: str) -> bool:
    """A file counts if the setting or the text looks like a path, and a folder if the setting does."""
    if setting.startswith(("callbacks.", "trainer.")):  # these name what they write to
        return False
    meant = setting.endswith(("path", "paths", "file", "files", "dir", "folder", "root"))
    looks_like_a_path = meant or "." in text or "/" in text
    try:
        return (looks_like_a_path and Path(text).is_file()) or (meant and Path(text).is_dir())
    except (OSError, ValueError):
        return False
