"""Building a sandbox's template: its sources, dependencies and setup."""

import filecmp
import logging
import os
import posixpath
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

from evalharness.model import ProgramEnv
from evalharness.model.diagnostics import Code, Diagnostic
from evalharness.sandbox import checkout, dependencies, ignored_files, python_environment
from evalharness.sandbox.copies import Copy, Template, are_reads_observable, filter_read_paths, mark_unread
from evalharness.sandbox.dependencies import Ecosystem
from evalharness.sandbox.environment import HOME, TEMP, TREE, isolate_installs, redirect_env
from evalharness.sandbox.home import create_home
from evalharness.sandbox.node_packages import link_node_packages
from evalharness.sandbox.spec import SandboxSpec

log = logging.getLogger(__name__)

TEMPLATE = "template"  # a subdirectory of the sandbox's storage
# Runs a command to completion, and returns the reason for its failure, or None.
CommandRunner: TypeAlias = Callable[[Sequence[str], ProgramEnv], str | None]
ReplacedFiles: TypeAlias = Mapping[str, bytes | None]  # by path from the repository root; None for no file


class SetupError(Exception):
    """The variant's template could not be built."""

    def __init__(self, message: str, diagnostics: Sequence[Diagnostic] = ()) -> None:
        super().__init__(message)
        self.diagnostics = diagnostics


@dataclass(frozen=True)
class Build:
    """A template, and what building it showed."""

    spec: SandboxSpec
    template: Template
    env: Mapping[str, str]  # of a process in the template
    source_paths: set[str]  # the files of the working tree that git does not ignore
    setup_paths: set[str]  # those that `setup` read, or all files if reads cannot be observed
    install_paths: set[str]  # those that a package manager read
    undeclared_paths: Sequence[str]
    stub_paths: Sequence[str]

    def is_independent_of(self, paths: Collection[str]) -> bool:
        """Return whether the source files `paths` were only copied, so that other contents would build the same."""
        copied_paths = self.source_paths - self.setup_paths - self.install_paths
        if not copied_paths.issuperset(paths) or self.spec.list_all_manifests(paths):
            return False
        equal_paths, *_ = filecmp.cmpfiles(self.spec.workspace, self.template.root / TREE, paths, shallow=False)
        return len(equal_paths) == len(paths)

    def derive(self, replaced_files: ReplacedFiles, storage: Path) -> "Build":
        """Return a copy in `storage` with `replaced_files`. It links to this build's packages."""
        root = storage / TEMPLATE
        Copy(self.template, root).restore()
        checkout.replace_files(root / TREE, replaced_files)
        env = redirect_env(self.env, self.template.root / TREE, root)
        return replace(self, template=Template(root, self.spec.workspace), env=env)


class TemplateBuilder:
    def __init__(self, spec: SandboxSpec, replaced_files: ReplacedFiles, run_command: CommandRunner) -> None:
        self._spec = spec
        self._replaced_files = replaced_files
        self._run_command = run_command
        self._env: Mapping[str, str] = {}
        self._source_paths: set[str] = set()
        self._setup_paths: set[str] = set()
        self._install_paths: set[str] = set()

    def build(self, storage: Path) -> Build:
        spec = self._spec
        root = storage / TEMPLATE
        tree = root / TREE
        for directory in (tree, root / TEMP, tree / spec.directory):
            directory.mkdir(parents=True, exist_ok=True)
        create_home(
            root / HOME, spec.env, [path[2:] for path in spec.shared if path.startswith("~/")], storage / "caches"
        )
        listing = checkout.list_workspace(spec.workspace, spec.env)
        self._source_paths = set(listing.source_paths)
        self._write_sources(listing, tree, storage)
        ignored_files.copy_shared_paths(spec.workspace, self._list_shared_paths(listing), tree, storage / "shared")

        # Setup runs without the other ignored files, so that it cannot mistake head's build outputs for its own.
        self._env = self._create_env(root, storage / "installs")
        self._provide_dependencies(listing, tree)
        if spec.setup:
            self._run_setup(tree)
        if python_environment.find_virtual_env([spec.workspace / path for path in spec.project_directories], self._env):
            self._env = {**self._env, "UV_NO_SYNC": "1"}  # `uv run` would point the environment at one copy
        self._link_environments(listing, tree)
        stubs = storage / "stubs" if spec.is_compared else None
        undeclared_paths = ignored_files.add_undeclared_paths(spec.workspace, listing.ignored_roots, tree, stubs)
        stub_paths = [path for path in undeclared_paths if stubs and (stubs / path).exists()]

        template = Template(root, spec.workspace)
        if not are_reads_observable(storage):
            log.debug("%s does not update access times, so every file counts as read", storage.parent)
            self._setup_paths.update(template.tree_paths)
        return Build(
            spec,
            template,
            self._env,
            self._source_paths,
            self._setup_paths,
            self._install_paths,
            undeclared_paths,
            stub_paths,
        )

    @contextmanager
    def _observe_reads(self, tree: Path, read_paths: set[str]) -> Iterator[None]:
        """Add the source files that the block reads to `read_paths`."""
        mark_unread(tree, self._source_paths)
        yield
        read_paths.update(filter_read_paths(tree, self._source_paths))

    def _run_setup(self, tree: Path) -> None:
        spec = self._spec
        with self._observe_reads(tree, self._setup_paths):
            for command in spec.setup:
                log.debug("running setup for %s: %s", spec.variant, command[0])
                if reason := self._run_command(command, ProgramEnv(tree / spec.directory, self._env)):
                    raise SetupError(f"{spec.variant} could not be set up by `{command[0]}`: {reason}")

    def _write_sources(self, listing: checkout.WorkspaceListing, tree: Path, storage: Path) -> None:
        spec = self._spec
        if spec.commit:
            checkout.check_out_commit(spec.commit, tree, storage / "index")
            checkout.create_git_directory(spec.commit.git, spec.commit.commit, tree, spec.env)
        else:
            checkout.copy_working_tree(spec.workspace, listing, tree)
            git = checkout.open_git(spec.workspace, spec.env)
            if (spec.workspace / ".git").exists() and (commit := git.resolve_commit("HEAD")):
                checkout.create_git_directory(git, commit, tree, spec.env)
        checkout.replace_files(tree, self._replaced_files)

    def _list_shared_paths(self, listing: checkout.WorkspaceListing) -> list[str]:
        """Return the ignored paths that are the same for every variant. Source files are never shared."""
        spec = self._spec
        paths = list(filter(ignored_files.is_implicitly_shared, listing.ignored_roots))
        for entry in (entry for entry in spec.shared if not entry.startswith("~/")):
            declared = Path(posixpath.normpath(posixpath.join(spec.directory, entry)))
            for ignored_root in listing.ignored_roots:
                if declared.is_relative_to(ignored_root):
                    paths.append(declared.as_posix())
                elif Path(ignored_root).is_relative_to(declared):
                    paths.append(ignored_root)
        return paths

    def _list_manifests_to_install(self, ecosystem: Ecosystem) -> list[str]:
        spec = self._spec
        if dependencies.is_installed_by(spec.setup, ecosystem):
            return []
        return spec.find_manifests({*spec.changed_manifests, *self._replaced_files}, ecosystem)

    def _create_env(self, root: Path, installs: Path) -> dict[str, str]:
        """Return the environment of a process in the template, with a new virtual environment if it may install."""
        spec = self._spec
        directories = [spec.workspace / path for path in spec.project_directories]
        job_env = dict(spec.env)
        virtual_env = python_environment.find_virtual_env(directories, job_env)
        if not virtual_env and (virtual_env := python_environment.find_poetry_env(directories, job_env)):
            job_env = python_environment.activate_virtual_env(job_env, virtual_env)
        env = redirect_env(job_env, spec.workspace, root)
        installs_python = bool(self._list_manifests_to_install(Ecosystem.PYTHON))
        if not spec.setup and not installs_python:
            return env

        python = python_environment.find_default_python(job_env)
        own_env = installs / "python"
        if virtual_env:
            python = str(python_environment.get_python_path(virtual_env))
            if virtual_env.is_relative_to(spec.workspace):  # a command may name it by its relative path
                own_env = root / TREE / virtual_env.relative_to(spec.workspace)
        python_environment.create_virtual_env(python, own_env, job_env, inherits_packages=not installs_python)
        return python_environment.activate_virtual_env(isolate_installs(env, installs), own_env)

    def _provide_dependencies(self, listing: checkout.WorkspaceListing, tree: Path) -> None:
        spec = self._spec
        for ecosystem in Ecosystem:
            if manifests := self._list_manifests_to_install(ecosystem):
                with self._observe_reads(tree, self._install_paths):
                    reason = self._install_packages(ecosystem, manifests, tree)
                if reason:
                    diagnostic = Code.DEPENDENCIES_NOT_INSTALLED(variant=spec.variant, path=manifests[0], reason=reason)
                    raise SetupError(f"{spec.variant} could not be set up from `{manifests[0]}`", [diagnostic])
            elif ecosystem is Ecosystem.NODE and not dependencies.is_installed_by(spec.setup, ecosystem):
                directories = [path for path in listing.package_directories if path.endswith("node_modules")]
                link_node_packages(spec.workspace, tree, directories)

    def _install_packages(self, ecosystem: Ecosystem, manifests: Sequence[str], tree: Path) -> str | None:
        """Install from the variant's own files. Return the reason for a failure, or None."""
        if unsupported := dependencies.find_unsupported_manifest(manifests):
            return f"the package manager of `{unsupported}` is not supported"
        directories = [tree / path for path in self._spec.project_directories]
        for step in dependencies.plan_install(ecosystem, directories, [tree / path for path in manifests]):
            reason = None
            for command in step.commands:
                log.debug("installing the dependencies of %s with %s", self._spec.variant, command[0])
                resolved_command = dependencies.resolve_command(command, self._env.get("PATH"))
                reason = self._run_command(resolved_command, ProgramEnv(step.directory, self._env))
                if reason is None:
                    break
            if reason and not step.is_optional:
                return reason
        return None

    def _link_environments(self, listing: checkout.WorkspaceListing, tree: Path) -> None:
        """Link the Python environments of the user's checkout that the variant has not created itself."""
        for path in listing.package_directories:
            if not path.endswith("node_modules") and (tree / path).parent.is_dir() and not os.path.lexists(tree / path):
                (tree / path).symlink_to(self._spec.workspace / path)
