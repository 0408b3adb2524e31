"""Locating and reading a suite's files, in the working tree or in a commit."""

import os
import re
from dataclasses import replace
from pathlib import Path

from evalharness.config import find_config, load_config
from evalharness.errors import UsageError
from evalharness.git.trees import Tree, WorkingTree
from evalharness.locations import CONFIG_NAMES, find_config_directory, find_repository_root
from evalharness.model import Config, hash_text
from evalharness.project.options import Options
from evalharness.suite.files import DocumentCache
from evalharness.suite.loading import Suite, load_suite


def get_working_tree(options: Options) -> WorkingTree:
    """Return the repository's tree; outside a repository, that of the config's or the current directory."""
    config_directory = (
        _resolve_path(options, options.config).parent if options.config else find_config_directory(options.directory)
    )
    return WorkingTree(find_repository_root(options.directory) or config_directory)


def read_config(tree: Tree, options: Options) -> Config:
    path = _resolve_config_path(tree, options)
    if options.config and path.is_dir():
        raise UsageError(f"`{options.config}` is a directory; specify the config file, such as its {CONFIG_NAMES[0]}")
    if path.is_relative_to(tree.root):
        return load_config(tree, path.relative_to(tree.root).as_posix())
    # Only paths referenced by files are confined to the repository; `options.config` may be anywhere.
    return replace(load_config(WorkingTree(Path(path.anchor)), path.as_posix()), is_outside_repository=True)


def read_suite(tree: Tree, config: Config, options: Options, documents: DocumentCache | None = None) -> Suite:
    return load_suite(tree, config, [_resolve_path(options, case_path) for case_path in options.cases], documents)


def get_suite_name(options: Options) -> str:
    """Return the name that distinguishes this suite's baselines and comment from others in the repository."""
    tree = get_working_tree(options)
    config = _resolve_config_path(tree, options)
    paths = [config.parent if config.name in CONFIG_NAMES else config]
    paths += [_resolve_path(options, case_path) for case_path in options.cases]
    parts = [Path(os.path.relpath(path, tree.root)).as_posix() for path in paths if path != tree.root]
    if options.name:
        parts.append(options.name)
    return _slugify(" ".join(parts)) or "default"


def _slugify(text: str) -> str:
    """Return a form of `text` that is safe in a path or a marker, and distinct for distinct texts."""
    slug = re.sub(r"[^A-Za-z0-9_]+", "-", text).strip("-")[:60]
    return slug if slug == text else f"{slug}-{hash_text(text)[:6]}".lstrip("-")


def _resolve_config_path(tree: Tree, options: Options) -> Path:
    if options.config:
        return _resolve_path(options, options.config)
    return tree.root / find_config(tree, options.directory.relative_to(tree.root).as_posix())


def _resolve_path(options: Options, raw_path: str) -> Path:
    path = Path(os.path.normpath(options.directory / raw_path))
    return path.parent.resolve() / path.name
