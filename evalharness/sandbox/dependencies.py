"""Dependency manifests and lock files: which of them differ between variants, and the commands that install them."""

import json
import posixpath
import re
import shutil
import tomllib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from evalharness.model import Json


class Ecosystem(Enum):
    PYTHON = "python"
    NODE = "node"


_REQUIREMENTS = r"(requirements/)?[^/]*(requirements|constraints)[^/]*\.txt|requirements/[^/]*\.txt"
_UNSUPPORTED = re.compile(r"Pipfile(\.lock)?|pdm\.lock|pixi\.lock|environment\.ya?ml|bun\.lockb?")
# These match a path relative to a project directory.
_MANIFESTS = {
    Ecosystem.PYTHON: re.compile(
        rf"{_REQUIREMENTS}|pyproject\.toml|setup\.(py|cfg)|(uv|poetry|pdm|pixi)\.lock|Pipfile(\.lock)?|environment\.ya?ml"
    ),
    Ecosystem.NODE: re.compile(
        r"package(-lock)?\.json|npm-shrinkwrap\.json|pnpm-(lock|workspace)\.yaml|yarn\.lock|bun\.lockb?|patches/.*\.patch"
    ),
}
_INSTALL_COMMANDS = {
    Ecosystem.PYTHON: re.compile(
        r"\b(pip3?|pipenv|uv|poetry|pdm|pixi|conda|(micro)?mamba)\b.*\b(install|sync|update)\b"
    ),
    Ecosystem.NODE: re.compile(r"\b(npm|pnpm|yarn|bun)\b.*\s(ci|i|install)\b|\byarn\s*($|&&|;|--)"),
}
_NAMED_ENVIRONMENT = re.compile(r"\buv\b[^;&|]*\s(--system)(?!\S)|(?:conda|mamba)\b[^;&|]*\s(-n|--name|-p|--prefix)\b")
_LOCAL_PACKAGE = re.compile(r"\binstall\b[^;&|]*\s(-e|--editable|['\"]?\.)(?![\w./-])")
_DEPENDENCY_KEY = re.compile(r".*[dD]ependenc.*|requires-python|overrides|resolutions|workspaces|pnpm|uv|source")


class InstallStep(NamedTuple):
    directory: Path
    commands: Sequence[Sequence[str]]  # alternatives, tried in order until one succeeds
    is_optional: bool = False


def find_manifests(paths: Iterable[str], directories: Sequence[str], ecosystem: Ecosystem) -> list[str]:
    """Return the `paths` that are manifests of a project in one of `directories`, where "" is the root."""
    prefixes = [posixpath.join(directory, "") for directory in directories]
    pattern = _MANIFESTS[ecosystem]
    return sorted(
        path
        for path in paths
        if any(path.startswith(prefix) and pattern.fullmatch(path, len(prefix)) for prefix in prefixes)
    )


def extract_dependencies(path: str, content: bytes | None) -> Json:
    """Return the part of a manifest that decides what is installed, so that a tool's settings cause no install."""
    name = posixpath.basename(path)
    with suppress(ValueError, RecursionError):
        if name == "pyproject.toml":
            return _select_dependency_keys(tomllib.loads((content or b"").decode()))
        if name == "package.json":
            return _select_dependency_keys(json.loads(content or b"{}"))
    return content


def _select_dependency_keys(table: Json) -> Json:
    items = table.items() if isinstance(table, dict) else ()
    selected = {
        key: value if _DEPENDENCY_KEY.fullmatch(key) else _select_dependency_keys(value) for key, value in items
    }
    return {key: value for key, value in selected.items() if value}


def is_installed_by(setup: Sequence[Sequence[str]], ecosystem: Ecosystem) -> bool:
    """Return whether one of the `setup` commands runs a package manager's install command."""
    return any(_INSTALL_COMMANDS[ecosystem].search(" ".join(map(str, command))) for command in setup)


def find_shared_environment(setup: Sequence[Sequence[str]], *, has_changed_manifests: bool) -> str | None:
    """Return the option with which `setup` installs outside the sandbox, if the variants install different packages."""
    script = "; ".join(" ".join(map(str, command)) for command in setup)
    match = _NAMED_ENVIRONMENT.search(script)
    if match and is_installed_by(setup, Ecosystem.PYTHON) and (has_changed_manifests or _LOCAL_PACKAGE.search(script)):
        return match[1] or match[2]
    return None


def find_unsupported_manifest(manifests: Iterable[str]) -> str | None:
    return next((path for path in manifests if _UNSUPPORTED.fullmatch(posixpath.basename(path))), None)


def plan_install(ecosystem: Ecosystem, directories: Sequence[Path], changed_files: Sequence[Path]) -> list[InstallStep]:
    """Return the steps that install the project. `directories` are its possible locations, nearest first."""
    if ecosystem is Ecosystem.NODE:
        return _plan_node_install(directories)
    requirements = [file for file in changed_files if file.suffix == ".txt" and file.is_file()]
    for directory in directories:
        steps = []
        if (directory / "uv.lock").is_file():
            steps = [InstallStep(directory, [["uv", "sync", "--frozen", "--all-packages", "--compile-bytecode"]])]
        elif (directory / "poetry.lock").is_file():
            install = ["poetry", "install", "--no-interaction", "--compile"]
            steps = [InstallStep(directory, [install, [*install, "--no-root"]])]
        if steps:
            return steps + [_plan_pip_step(directory, [], [file]) for file in requirements]
    return _plan_pip_install(directories, requirements)


def resolve_command(command: Sequence[str], search_path: str | None) -> Sequence[str]:
    """Return `command`, run through Corepack if it needs pnpm or Yarn and `search_path` has only Corepack."""
    if command[0] in ("pnpm", "yarn") and not shutil.which(command[0], path=search_path):
        return ["corepack", *command] if shutil.which("corepack", path=search_path) else command
    return command


def _plan_pip_install(directories: Sequence[Path], changed_requirements: Sequence[Path]) -> list[InstallStep]:
    steps = []
    for directory in reversed(directories):
        main_file = directory / "requirements.txt"
        files = [file for file in changed_requirements if directory in (file.parent, file.parent.parent)]
        files = [file for file in files if file.parent == directory or file.parent not in directories]
        files = list(dict.fromkeys([main_file, *files] if main_file.is_file() else files))
        pyproject = _read_pyproject(directory)
        specifiers = pyproject.get("project", {}).get("dependencies", [])
        if files or specifiers:
            steps.append(_plan_pip_step(directory, specifiers, files))
        if "build-system" in pyproject or "project" in pyproject or (directory / "setup.py").is_file():
            # An application is often not a buildable package, and then its dependencies are enough.
            is_optional = bool(files) or "project" in pyproject
            steps.append(InstallStep(directory, [["pip", "install", "--editable", "."]], is_optional))
    return steps


def _plan_pip_step(directory: Path, specifiers: Sequence[str], files: Sequence[Path]) -> InstallStep:
    options = [f"--{'constraint' if 'constraints' in file.name else 'requirement'}={file}" for file in files]
    return InstallStep(directory, [["pip", "install", *options, "--", *specifiers]])


def _read_pyproject(directory: Path) -> Json:
    file = directory / "pyproject.toml"
    return tomllib.loads(file.read_text(encoding="utf-8")) if file.is_file() else {}


def _plan_node_install(directories: Sequence[Path]) -> list[InstallStep]:
    npm_options = ["--no-audit", "--no-fund", "--include=dev"]
    commands_by_lock_file = {
        "pnpm-lock.yaml": [["pnpm", "install", "--frozen-lockfile"]],
        "yarn.lock": [["yarn", "install", "--frozen-lockfile"]],
        "package-lock.json": [["npm", "ci", *npm_options]],
        "npm-shrinkwrap.json": [["npm", "ci", *npm_options]],
    }
    for directory in directories:
        for name, commands in commands_by_lock_file.items():
            if (directory / name).is_file():
                return [InstallStep(directory, commands)]
    projects = [directory for directory in directories if (directory / "package.json").is_file()]
    return [InstallStep(directory, [["npm", "install", *npm_options]]) for directory in reversed(projects)]
