"""The sandbox that a target's settings describe, and the files in which two variants differ."""

import hashlib
import os
import posixpath
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from evalharness.errors import InvalidValueError
from evalharness.git.objects import list_tree_entries
from evalharness.git.trees import CommitTree, Tree
from evalharness.model import Config, Json, ProgramEnv, hash_json
from evalharness.model.config import list_setup_commands
from evalharness.project import keys
from evalharness.sandbox.dependencies import Ecosystem, extract_dependencies
from evalharness.sandbox.sandbox import Sandbox
from evalharness.sandbox.spec import SandboxSpec
from evalharness.targets import Target
from evalharness.targets.applications.command import CommandSettings
from evalharness.targets.applications.function import FunctionSettings
from evalharness.targets.applications.program import ProgramTarget
from evalharness.targets.applications.workers import FunctionName


def get_sandbox(target: Target | None) -> Sandbox | None:
    return target.sandbox if isinstance(target, ProgramTarget) else None


def build_sandbox_spec(
    target: ProgramTarget, workspace: Path, config: Config, env: Mapping[str, str], setup: Sequence[Json]
) -> SandboxSpec:
    settings = target.settings
    ecosystems = tuple(Ecosystem)
    entry_files = []
    if isinstance(settings, FunctionSettings):
        name = FunctionName.parse(settings.function)
        ecosystems = (Ecosystem.NODE if name.is_javascript else Ecosystem.PYTHON,)
        entry_files = [name.location] if name.is_file else []
    elif isinstance(settings, CommandSettings):
        entry_files = [str(argument) for argument in settings.command if not str(argument).startswith("/")]
    return SandboxSpec(
        workspace,
        config.directory,
        keys.build_target_env(target, env),
        setup=list_setup_commands(setup),
        shared=settings.shared,
        entry_directories=[
            posixpath.dirname(path)
            for path in (posixpath.join(config.directory, file) for file in entry_files)
            if os.path.isfile(workspace / path)  # noqa: PTH113 (`Path.is_file` raises for a long argument)
        ],
        ecosystems=ecosystems,
    )


def create_graders_env(sandbox: Sandbox) -> ProgramEnv:
    """Return the environment of graders in a copy of `sandbox`, which has no setup and installs nothing."""
    sandbox.prepare(lambda command, _: f"`{command[0]}` cannot run for graders")
    return sandbox.acquire_copy()[1]


def list_changed_paths(base: CommitTree) -> set[str]:
    """Return the files and submodules that differ between `base` and HEAD, or have uncommitted changes."""
    git = base.git
    base_entries = list_tree_entries(git, base.commit, "-r")
    head_entries = list_tree_entries(git, git.get_head(), "-r")
    paths = {path for path in {*base_entries, *head_entries} if base_entries.get(path) != head_entries.get(path)}
    # Unlike `git diff`, this does not rewrite the index. Its first entry is the branch, and the others are "XY path".
    status = git.try_run("status", "--porcelain", "--branch", "--no-renames", "--untracked-files=all", "-z")
    paths.update(entry[3:] for entry in status.split("\0")[1:])
    return {path.rstrip("/") for path in paths if path}


def list_changed_manifests(spec: SandboxSpec, changed_paths: Collection[str], base: Tree, head: Tree) -> list[str]:
    """Return the application's manifests and lock files that specify different dependencies in `base` and `head`."""
    return [
        path
        for path in spec.list_all_manifests(changed_paths)
        if extract_dependencies(path, _try_read(base, path)) != extract_dependencies(path, _try_read(head, path))
    ]


def hash_files(tree: Tree, paths: Collection[str]) -> str:
    return hash_json({path: hashlib.sha256(_try_read(tree, path) or b"").hexdigest() for path in sorted(paths)})


def _try_read(tree: Tree, path: str) -> bytes | None:
    try:
        return tree.read(path)
    except InvalidValueError:
        return None
