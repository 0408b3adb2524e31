"""Glob matching for repository paths."""

import posixpath
import re
from collections.abc import Iterable
from fnmatch import translate


def filter_paths(paths: Iterable[str], patterns: Iterable[str]) -> set[str]:
    """Return the `paths` that match any of `patterns`. Matching is case-sensitive, and `*` matches `/` too.

    The result determines an application's hashed version, so the pattern syntax must not change.
    """
    expressions = [translate(pattern) for pattern in patterns]
    return set(filter(re.compile("|".join(expressions)).match, paths)) if expressions else set()


def expand_globs(globs: Iterable[str], directory: str) -> set[str]:
    """Return `globs`, which are relative to `directory`, as patterns relative to the repository root."""
    patterns = {posixpath.normpath(posixpath.join(directory, glob)) for glob in globs}
    return patterns | {pattern.replace("**/", "") for pattern in patterns}  # `**/` also matches zero directories
