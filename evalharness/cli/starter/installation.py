"""Detect how to install a project's packages."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from evalharness.cli.starter.entry_points import EntryPoint

_SETUP_PYTHON_STEP = '- uses: actions/setup-python@v7\n  with: {python-version: "3.13"}'
_SETUP_NODE_STEP = '- uses: actions/setup-node@v7\n  with: {node-version: "24", package-manager-cache: false}'
_NODE_INSTALL_COMMANDS = {
    "pnpm-lock.yaml": "corepack pnpm install --frozen-lockfile",
    "yarn.lock": "corepack yarn install",
    "package-lock.json": "npm ci",
    "package.json": "npm install",
}


class InstallPlan(NamedTuple):
    """Either the target's `setup`, for the Docker action, or runner steps that precede a `run:` step."""

    setup: Sequence[Sequence[str]] = ()
    steps: Sequence[str] = ()


def detect_install(entry_point: EntryPoint, root: Path) -> InstallPlan:
    if not entry_point.is_python:
        return InstallPlan(steps=build_node_steps(root, entry_point.file))
    for directory in Path(entry_point.file).parents:
        install = _detect_python_install(root, directory)
        if install:
            return install
    return InstallPlan([["pip", "install", entry_point.sdk.package]] if entry_point.sdk.package else ())


def _detect_python_install(root: Path, directory: Path) -> InstallPlan | None:
    absolute_directory = root / directory
    pyproject_path = (directory / "pyproject.toml").as_posix()
    if (absolute_directory / "uv.lock").is_file():
        project_arguments = ["--project", directory.as_posix()] if directory.parts else []
        return InstallPlan([["pip", "install", "uv"], ["uv", "sync", "--frozen", *project_arguments]])
    if (absolute_directory / "poetry.lock").is_file():
        return InstallPlan(
            steps=[_SETUP_PYTHON_STEP, _format_run_step("pipx install poetry && poetry install", directory)]
        )
    if (absolute_directory / "requirements.txt").is_file():
        return InstallPlan([["pip", "install", "-r", (directory / "requirements.txt").as_posix()]])
    pyproject_text = (
        (root / pyproject_path).read_text("utf-8", errors="replace") if (root / pyproject_path).is_file() else ""
    )
    if "[build-system]" in pyproject_text or (absolute_directory / "setup.py").is_file():
        return InstallPlan([["pip", "install", "-e", directory.as_posix()]])
    if "[project]" in pyproject_text:  # it lists dependencies, but is not an installable package
        return InstallPlan([["pip", "install", "uv"], ["uv", "pip", "install", "-r", pyproject_path]])
    return None


def build_node_steps(root: Path, file: str) -> list[str]:
    for name, command in _NODE_INSTALL_COMMANDS.items():
        for directory in Path(file).parents:
            if (root / directory / name).is_file():
                return [_SETUP_NODE_STEP, _format_run_step(command, directory)]
    return [_SETUP_NODE_STEP]


def is_tsx_missing(root: Path, file: str) -> bool:
    """Return whether `file` is TypeScript, and no package.json above it lists tsx."""
    manifests = (root / directory / "package.json" for directory in Path(file).parents)
    has_tsx = any(path.is_file() and b'"tsx":' in path.read_bytes() for path in manifests)
    return file.endswith((".ts", ".mts", ".cts", ".tsx")) and not has_tsx


def _format_run_step(command: str, directory: Path) -> str:
    return f"- run: {command}" + (f"\n  working-directory: {directory.as_posix()}" if directory.parts else "")
