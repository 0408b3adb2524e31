"""The environment variables of a variant: paths point into its copy, and installs are isolated from the job's."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from evalharness.sandbox.home import XDG_DIRECTORIES

# The subdirectories of a sandbox's template, and of each copy of it.
TREE = "tree"
HOME = "home"
TEMP = "tmp"

_IMPORT_HOOK = Path(__file__).with_name("import_hook")
_PYTHON_NAME = re.compile(r"python[\d.]*(\.exe)?")
_PYTHON_FLAGS = re.compile(r"-([bBdEiIOPqsSuv]+)([cmWX].*)?")  # the letters of the second group take a value
_SEARCH_PATH_VARIABLES = ("PATH", "NODE_PATH", "PYTHONPATH")
# These variables make an installer bypass the active virtual environment.
_VENV_BYPASS_VARIABLES = ("PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PIP_USER", "PIP_PYTHON", "UV_SYSTEM_PYTHON")
# Each tool's target for global installs, relative to the sandbox's install directory.
_INSTALL_SUBDIRECTORIES = {
    "NPM_CONFIG_PREFIX": "",
    "npm_config_prefix": "",
    "CARGO_INSTALL_ROOT": "",
    "GOBIN": "bin",
    "PIPX_BIN_DIR": "bin",
    "PIPX_HOME": "pipx",
    "UV_TOOL_BIN_DIR": "bin",
    "UV_TOOL_DIR": "uv-tools",
}


def is_package_directory(path: Path) -> bool:
    """Return whether `path` is a node_modules directory, a virtual environment or a conda environment."""
    markers = ("pyvenv.cfg", "conda-meta")
    return path.name == "node_modules" or any(os.access(path / marker, os.F_OK) for marker in markers)


def prepend_to_path(env: Mapping[str, str], directory: Path) -> dict[str, str]:
    return {**env, "PATH": f"{directory}{os.pathsep}{env.get('PATH', os.defpath)}"}


def isolate_installs(env: Mapping[str, str], directory: Path) -> dict[str, str]:
    """Return `env` with global installs redirected to `directory`, so that one variant cannot alter another's."""
    isolated = {name: value for name, value in env.items() if name not in _VENV_BYPASS_VARIABLES}
    if os.sep in isolated.get("UV_PYTHON", ""):  # an environment to install into, not just a version
        del isolated["UV_PYTHON"]
    for name, subdirectory in _INSTALL_SUBDIRECTORIES.items():
        isolated[name] = str(directory / subdirectory)
    if isolated.get("CONDA_PREFIX"):
        conda = directory / "conda"
        (conda / "conda-meta").mkdir(parents=True, exist_ok=True)
        (conda / "conda-meta/history").touch()
        isolated |= {"CONDA_PREFIX": str(conda), "CONDA_DEFAULT_ENV": str(conda)}
        isolated = prepend_to_path(isolated, conda / "bin")
    return prepend_to_path(isolated, directory / "bin")


def redirect_env(env: Mapping[str, str], source: Path, root: Path) -> dict[str, str]:
    """Return `env` for a process in `root`, a template or a copy of one, whose tree was copied from `source`."""
    redirected = {}
    for name, value in env.items():
        paths = []
        for path in value.split(os.pathsep):
            paths += _redirect_path(path, source, root, is_search_path=name in _SEARCH_PATH_VARIABLES)
        redirected[name] = os.pathsep.join(paths)
    redirected |= {name: str(root / HOME / path) for name, path in XDG_DIRECTORIES.items() if name in env}
    redirected |= dict.fromkeys(("HOME", "USERPROFILE") if os.name == "nt" else ("HOME",), str(root / HOME))
    redirected |= dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(root / TEMP))
    python_paths = dict.fromkeys([str(_IMPORT_HOOK), *redirected.get("PYTHONPATH", "").split(os.pathsep)])
    return redirected | {
        "PYTHONPATH": os.pathsep.join(filter(None, python_paths)),
        "EVALHARNESS_SOURCES": os.pathsep.join(filter(None, [str(source), env.get("EVALHARNESS_SOURCES")])),
        "EVALHARNESS_BYTECODE": env.get("EVALHARNESS_BYTECODE") or str(root.with_name("bytecode")),
        "EVALHARNESS_COPY": str(root / TREE),
    }


def enable_import_hook(argv: Sequence[str], env: Mapping[str, str]) -> tuple[Sequence[str], Mapping[str, str]]:
    """Replace Python's `-I` and `-E` with their equivalents, as they would make base import the user's checkout."""
    start = next((index + 1 for index, word in enumerate(argv) if _PYTHON_NAME.fullmatch(Path(word).name)), len(argv))
    flags = ""
    end = start
    remainder: list[str] = []
    while not remainder and end < len(argv) and (match := _PYTHON_FLAGS.fullmatch(argv[end])):
        flags += match[1]
        remainder = [f"-{match[2]}"] if match[2] else []
        end += 1
    if "EVALHARNESS_COPY" not in env or not {"I", "E"} & set(flags):
        return argv, env
    env = {name: value for name, value in env.items() if not name.startswith("PYTHON") or name == "PYTHONHASHSEED"}
    env |= {"PYTHONPATH": str(_IMPORT_HOOK), "PYTHONSAFEPATH": "1" * ("I" in flags)}
    options = [f"-{flag}" for flag in flags.replace("I", "s").replace("E", "")]
    return [*argv[:start], *options, *remainder, *argv[end:]], env


def _redirect_path(value: str, source: Path, root: Path, *, is_search_path: bool) -> list[str]:
    """Return the replacements for `value`, which may be a path. Installed packages keep their location."""
    if not value.startswith(os.sep):
        return [value]
    path = Path(os.path.normpath(value))
    if not path.is_relative_to(source):
        path = Path(os.path.realpath(value))
    # The sandbox is inside `source` if the temporary directory is inside the user's checkout.
    is_in_sandbox = path.is_relative_to(root.parent) and not source.is_relative_to(root.parent)
    if not path.is_relative_to(source) or is_in_sandbox:
        return [value]
    copy_path = f"{root / TREE / path.relative_to(source)}{os.sep if value.endswith(os.sep) else ''}"
    if any(is_package_directory(parent) for parent in (path, *path.parents) if parent.is_relative_to(source)):
        return [copy_path, value] if is_search_path else [value]
    return [copy_path]
