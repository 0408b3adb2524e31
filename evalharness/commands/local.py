"""The setup that the command line and the Python API share: git, the base commit and the default threshold."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from evalharness import bounds
from evalharness.baseline.stores import BranchStore
from evalharness.errors import UsageError
from evalharness.git.repository import Git
from evalharness.git.trees import CommitTree
from evalharness.locations import find_repository_root
from evalharness.project import Project
from evalharness.project.options import Options
from evalharness.project.variants import BaseRef

DEFAULT_THRESHOLD = "0.9"


@contextmanager
def open_git(project: Project) -> Iterator[Git]:
    with TemporaryDirectory(prefix="evalharness-") as scratch:
        yield Git(project.tree.root, Path(scratch), os.environ)


@contextmanager
def open_check(
    options: Options, base: str | None, head_model: str | None, memory: str
) -> Iterator[tuple[Project, BaseRef, BranchStore | None]]:
    """Yield the arguments of `run_check` for the working tree against `base`, by default the merge base."""
    base_options = None
    if head_model:
        base_options = options
        options = replace(options, overrides=replace(options.overrides, model=head_model))
    project = Project.load(options)
    if not find_repository_root(project.tree.root):
        raise UsageError("`check` compares with a commit, and this is not a git repository; try `evalharness run`")
    with open_git(project) as git:
        commit = git.resolve_base(base) if base else git.find_default_base()
        store = BranchStore(git, is_writable=False) if memory == "branch" else None
        with closing(CommitTree(git, commit)) as tree:
            yield project, BaseRef(tree, "working tree", base_options), store


def resolve_threshold(threshold: float | None) -> float:
    """Return `threshold` if it is set, otherwise `$THRESHOLD` or the default."""
    if threshold is not None:
        return threshold
    try:
        return bounds.FRACTION.parse(os.environ.get("THRESHOLD") or DEFAULT_THRESHOLD)
    except ValueError as error:
        raise UsageError(f"THRESHOLD must be {error}") from None
