"""Digests of the code and the data files that a run depends on. They are computed without importing any of it."""

import ast
import functools
import subprocess
import sys
import uuid
from collections.abc import Iterable, Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from permlab.errors import SettingError
from permlab.runs.folder import RunFolder
from permlab.runs.integrity import file_checksum
from permlab.runs.plan import Fingerprint, Plan, digest, has_effect, is_installed, leaves

MAIN = "__main__"
# A result records the versions of these packages, so their files are not treated as plug-ins.
LIBRARIES = ("permlab", "torch", "lightning", "torchmetrics")

_PACKAGE = Path(__file__).parents[1]
# Editing these parts of permlab cannot change a run's numbers, so it does not make finished runs train again.
_CODE_WITHOUT_EFFECT = (
    "__",
    "cli/",
    "reorder",
    "report/",
    "runs/",
    "sweep/",
    "symmetry/shuffle/",
    "testing",
    "training/inspection/",
    "training/tensorboard",
    "training/tracing",
    "verdict/",
)


class Fingerprinter:
    """Computes the fingerprints of a sweep's runs, and reads each file only once.

    Args:
        code_paths: The folders that are searched for plug-ins, before those on Python's path.
    """

    def __init__(self, code_paths: list[str]) -> None:
        self._search_path = [*code_paths, *sys.path]
        self._package_digest = functools.cache(package_digest)
        self._path_digest = functools.cache(_path_digest)
        self._files_of = functools.cache(self._find_files_of)

    def __call__(self, settings: dict[str, Any]) -> Fingerprint:
        """Return the fingerprint of a run that has these dotted settings."""
        plugins: dict[str, str] = {}
        data = {}
        # Files are listed in the order of their settings, so that two files that swap their contents count as changed.
        for name, value in leaves({name: settings[name] for name in sorted(settings) if has_effect(name)}):
            if name.endswith("_target_"):
                plugins |= self._files_of(str(value))
            elif isinstance(value, str) and _is_data_path(name, value):
                data[value] = self._data_digest(name, Path(value))
        source = settings.get("init_from")
        start = source and self._data_digest("init_from", RunFolder(Path(source)).checkpoint)
        return Fingerprint(self._package_digest(), plugins, data, start)

    def plugins(self, targets: Iterable[str]) -> dict[str, str]:
        """Return the digest of each plug-in file that these `_target_` names need, by its path."""
        return {file: each for target in targets for file, each in self._files_of(target).items()}

    def _data_digest(self, setting: str, path: Path) -> str:
        try:
            return self._path_digest(path)
        except OSError as error:
            raise SettingError(f"{setting}={path} cannot be read: {error.strerror}.") from error

    def _find_files_of(self, target: str) -> dict[str, str]:
        """Return the digests of a plug-in's file, and of all the user's own files that it imports."""
        if target.startswith(f"{MAIN}."):
            # The code of a script or a notebook may be in no file. A random digest keeps its run from being reused.
            return {target: uuid.uuid4().hex[:10]}
        digests: dict[str, str] = {}
        to_visit = [] if target.partition(".")[0] in LIBRARIES else module_files(target, self._search_path)
        while to_visit:
            file = to_visit.pop()
            if str(file) not in digests:
                digests[str(file)] = file_checksum(file)
                if not is_installed(file):
                    to_visit += [each for each in self._files_imported_by(file) if not is_installed(each)]
        return digests

    def _files_imported_by(self, file: Path) -> Iterator[Path]:
        try:
            tree = ast.parse(file.read_bytes())
        except (SyntaxError, ValueError):  # the run reports it, when it imports the file
            return
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                leading_dots = getattr(node, "level", 0)
                module = getattr(node, "module", None)
                for alias in node.names:
                    name = f"{module}.{alias.name}" if module else alias.name
                    if leading_dots:
                        yield from module_files(name, [str(file.parents[leading_dots - 1])])
                    elif name.partition(".")[0] not in (*sys.stdlib_module_names, *LIBRARIES):
                        yield from module_files(name, self._search_path)


def package_digest() -> str:
    """Return a digest of permlab's own code for training and scoring."""
    files = {file.relative_to(_PACKAGE).as_posix(): file for file in _PACKAGE.rglob("*.py")}
    names = [name for name in files if not name.startswith(_CODE_WITHOUT_EFFECT)]
    names.append("runs/targets.py")  # it builds and seeds the model
    return digest({name: file_checksum(files[name]) for name in names})


def changed_file(plan: Plan) -> str | None:
    """Return the path of a plug-in, data file or source checkpoint that has changed since `plan` was made."""
    fingerprint = plan.fingerprint
    digests = fingerprint.plugins | fingerprint.data
    if fingerprint.start:
        digests[str(RunFolder(Path(plan.config["init_from"])).checkpoint)] = fingerprint.start
    for name, expected in digests.items():
        file = Path(name)
        if file.is_dir() or name.startswith(f"{MAIN}."):  # a folder may be a cache that the runs write to
            continue
        if not file.exists() or file_checksum(file) != expected:
            return name
    return None


def git_commit(folder: str) -> str | None:
    """Return the commit that is checked out in `folder`, with "-dirty" if tracked files differ. None outside git."""
    command = ["git", "-C", folder, "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
    except OSError:
        return None


def source_folders(plugin_files: Iterable[str], code_paths: list[str]) -> list[str]:
    """Return the folders, of `code_paths` and Python's path, that hold the user's own plug-in files."""
    files = [Path(name) for name in plugin_files if not is_installed(Path(name))]
    folders = dict.fromkeys(str(Path(each).absolute()) for each in (*code_paths, *sys.path))
    return [folder for folder in folders if any(file.is_relative_to(folder) for file in files)]


def module_files(name: str, search_path: list[str]) -> list[Path]:
    """Return the files that `import name` would run. A class or function at the end of `name` is ignored."""
    files = []
    for part in name.split("."):
        spec = PathFinder.find_spec(part, search_path)
        if spec is None:
            break
        if spec.origin:
            files.append(Path(spec.origin))
        if spec.submodule_search_locations is None:
            break
        # The spec's own list is not used, since that of a namespace package is looked up in sys.path again.
        search_path = [str(Path(folder, part)) for folder in search_path]
    return files


def _path_digest(path: Path) -> str:
    """Digest a file's contents. A folder may be huge, so digest only the names, sizes and times of its files."""
    if path.is_dir():
        stats = {str(file.relative_to(path)): file.lstat() for file in path.rglob("*")}
        return digest(sorted((name, stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()))
    return file_checksum(path)


def _is_data_path(setting: str, value: str) -> bool:
    """Return True if a setting names a file or a folder that the run reads."""
    if setting.startswith(("callbacks.", "trainer.")):  # these name what they write to
        return False
    try:
        if setting.endswith(("path", "paths", "file", "files", "dir", "folder", "root")):
            return Path(value).is_file() or Path(value).is_dir()
        return ("." in value or "/" in value) and Path(value).is_file()
    except (OSError, ValueError):
        return False
