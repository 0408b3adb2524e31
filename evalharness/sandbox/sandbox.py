"""One variant's isolated files, dependencies, home directory and environment.

A sandbox builds a template once. Processes run in copies of the template, which are restored between uses.
"""

import posixpath
import subprocess
import threading
from collections.abc import Collection
from pathlib import Path

from evalharness.errors import UsageError
from evalharness.model import ProgramEnv
from evalharness.model.diagnostics import Code, Diagnostic
from evalharness.sandbox import dependencies
from evalharness.sandbox.builder import Build, CommandRunner, ReplacedFiles, SetupError, TemplateBuilder
from evalharness.sandbox.copies import Copy, Template, filter_read_paths
from evalharness.sandbox.directories import LockedDirectory, remove_abandoned_directories
from evalharness.sandbox.environment import TREE, redirect_env
from evalharness.sandbox.spec import SandboxSpec

MAX_NAMED_PATHS = 5


class Sandbox:
    """Thread-safe. Nothing is written to disk before `prepare`."""

    def __init__(
        self, spec: SandboxSpec, replaced_files: ReplacedFiles | None = None, parent: "Sandbox | None" = None
    ) -> None:
        """`Sandbox(head.spec, {"uv.lock": old_content})` is head with one file reverted.

        `replaced_files` are applied before dependencies are installed and `setup` runs. If they cannot affect either,
        the results in the open sandbox `parent` are reused.
        """
        self.spec = spec
        self._replaced_files = replaced_files or {}
        self._parent = parent
        self._storage: LockedDirectory | None = None
        self._build: Build | None = None
        self._error: SetupError | None = None
        self._is_closed = False
        self._read_paths: set[str] = set()
        self._active_copies: list[Copy] = []
        self._idle_copies: list[Copy] = []
        self._copy_count = 0
        self._prepare_lock = threading.Lock()
        self._lock = threading.Lock()

    def prepare(self, run_command: CommandRunner) -> Template:
        """Build the template on the first call. Raise SetupError, on every call, if that fails."""
        with self._prepare_lock:
            if self._is_closed:
                raise InterruptedError(0, "the run has ended")
            if self._build is None and self._error is None:
                try:
                    self._build = self._create_build(run_command)
                    self._read_paths |= self._build.setup_paths  # the application depends on what `setup` builds
                except SetupError as error:
                    self._error = error
                except (UsageError, OSError, ValueError, subprocess.SubprocessError) as error:
                    self._error = SetupError(f"{self.spec.variant} could not be set up: {error}")
            if self._error:
                raise self._error
            assert self._build
            return self._build.template

    def _create_build(self, run_command: CommandRunner) -> Build:
        remove_abandoned_directories()
        self._storage = LockedDirectory()
        parent_build = self._parent._build if self._parent else None
        if parent_build and parent_build.spec == self.spec and parent_build.is_independent_of(self._replaced_files):
            return parent_build.derive(self._replaced_files, self._storage.path)
        return TemplateBuilder(self.spec, self._replaced_files, run_command).build(self._storage.path)

    def acquire_copy(self) -> tuple[Copy, ProgramEnv]:
        """Return a pristine copy of the prepared template, and the environment of a process in it."""
        with self._lock:
            if self._build is None or self._is_closed:
                raise InterruptedError(0, "the run has ended")
            template = self._build.template
            self._copy_count += 1
            root = template.root.with_name(str(self._copy_count))
            copy = self._idle_copies.pop() if self._idle_copies else Copy(template, root)
        copy.restore()
        with self._lock:
            self._active_copies.append(copy)
        env = redirect_env(self._build.env, template.root / TREE, copy.root)
        return copy, ProgramEnv(copy.root / TREE / self.spec.directory, env)

    def release_copy(self, copy: Copy) -> None:
        """Allow `copy` to be reused. Its processes must have ended."""
        read_paths = set(copy.list_read_paths())
        with self._lock:
            if copy in self._active_copies:
                self._read_paths |= read_paths
                self._active_copies.remove(copy)
                self._idle_copies.append(copy)

    def find_used_stub(self, copy: Copy) -> str | None:
        """Return a large ignored path that a process in `copy` has used. It found that path empty."""
        return next(filter_read_paths(copy.root / TREE, self._build.stub_paths if self._build else ()), None)

    def find_read_paths(self, paths: Collection[str]) -> list[str]:
        """Return those of `paths`, which may be directories, from which the application has read."""
        if not paths:
            return []
        read_paths = self.list_read_paths()
        read_paths.update({parent.as_posix() for path in read_paths for parent in Path(path).parents})
        return sorted(read_paths.intersection(paths))

    def list_read_paths(self) -> set[str]:
        """Return the files that the application has read so far, or all files if reads cannot be observed."""
        with self._lock:
            return self._read_paths.union(*(copy.list_read_paths() for copy in self._active_copies))

    def list_source_dependencies(self) -> set[str]:
        """Return the source files that the application or its `setup` has read, and its manifests."""
        source_paths = self._build.source_paths if self._build else set()
        return (self.list_read_paths() & source_paths).union(self.spec.list_all_manifests(source_paths))

    def list_diagnostics(self) -> list[Diagnostic]:
        """Return the reasons why this variant was not isolated from the other."""
        spec = self.spec
        option = dependencies.find_shared_environment(spec.setup, has_changed_manifests=bool(spec.changed_manifests))
        if option and spec.is_compared:
            return [Code.ENVIRONMENT_SHARED(option=option)]
        paths = self.find_read_paths(self._build.undeclared_paths if self._build and spec.is_compared else ())
        if not paths:
            return list(self._error.diagnostics) if self._error else []
        entries = [posixpath.relpath(f"/{path}", f"/{spec.directory}") for path in paths[:MAX_NAMED_PATHS]]
        return [Code.IGNORED_FILE_READ(path=paths[0], entries=", ".join([*spec.shared, *entries]))]

    def close(self) -> None:
        """Remove the template and all copies. Their processes must have ended."""
        with self._prepare_lock, self._lock:
            self._is_closed = True
            self._active_copies = []
            self._idle_copies = []
        if self._storage:
            self._storage.remove()
