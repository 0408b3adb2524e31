"""The description of a sandbox."""

import posixpath
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from evalharness.git.trees import CommitTree
from evalharness.model import BASE, HEAD
from evalharness.sandbox import dependencies
from evalharness.sandbox.dependencies import Ecosystem


@dataclass(frozen=True)
class SandboxSpec:
    """What a sandbox contains. All relative paths but `shared` are relative to `workspace`."""

    workspace: Path  # the root of the user's checkout
    directory: str  # the working directory of the variant's processes
    env: Mapping[str, str] = field(repr=False)
    commit: CommitTree | None = None  # the source files; None for the working tree
    setup: Sequence[Sequence[str]] = ()
    shared: Sequence[str] = ()  # relative to `directory`, or starting with `~/`
    entry_directories: Sequence[str] = ()  # other directories from which to search upwards for manifests
    ecosystems: Collection[Ecosystem] = tuple(Ecosystem)  # those whose packages the application can use
    changed_manifests: Collection[str] = ()  # if an ecosystem has one, its packages are installed and not shared
    is_compared: bool = False  # with another variant, so that reading an undeclared ignored file is an error

    @property
    def variant(self) -> str:
        return BASE if self.commit else HEAD

    @property
    def project_directories(self) -> list[str]:
        """The directories that may contain the application's manifests and environments, deepest first."""
        starts = [Path(posixpath.normpath(path)) for path in (self.directory, *self.entry_directories)]
        paths = {path for start in starts for path in (start, *start.parents) if ".." not in path.parts}
        return ["/".join(path.parts) for path in sorted(paths, key=lambda path: (-len(path.parts), path))]

    def find_manifests(self, paths: Collection[str], ecosystem: Ecosystem) -> list[str]:
        is_used = ecosystem in self.ecosystems
        return dependencies.find_manifests(paths, self.project_directories, ecosystem) if is_used else []

    def list_all_manifests(self, paths: Collection[str]) -> list[str]:
        return [path for ecosystem in Ecosystem for path in self.find_manifests(paths, ecosystem)]
