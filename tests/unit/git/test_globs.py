"""The glob syntax is that of `fnmatch`. It determines an application's hashed version, so it must not change."""

from fnmatch import fnmatchcase

from hypothesis import example, given, settings
from hypothesis import strategies as st

from evalharness.git.globs import expand_globs, filter_paths

CHARACTERS = "aA./-[]!^\\:*?{},|\n"
PATTERNS = st.lists(st.sampled_from([*CHARACTERS, "**/", "[a-z]", "[:alpha:]"]), max_size=6).map("".join)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.text(CHARACTERS, min_size=1, max_size=4)), st.lists(PATTERNS, max_size=3))
@example(["src/a/b.py", "src/.b.py", "src/B.PY"], ["src/*.py"])
@example(["a", "b", "^"], ["[^a]"])
@example(["a", "a]"], ["[[:alpha:]]"])
@example(["*", "\\a"], ["\\*"])
def test_filter_paths_agrees_with_fnmatchcase(paths, patterns):
    paths = [*paths, *filter(None, patterns)]
    expected = {path for path in paths if any(fnmatchcase(path, pattern) for pattern in patterns)}
    assert filter_paths(paths, patterns) == expected


def test_globstar_also_matches_zero_directories():
    assert expand_globs(["../src/**/*.py"], "evals") == {"src/**/*.py", "src/*.py"}
