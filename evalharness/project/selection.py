"""Selecting a run's cases by lane, id, tag and shard."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from evalharness.errors import UsageError
from evalharness.model import Case
from evalharness.project.options import Options
from evalharness.suite.loading import Suite
from evalharness.suite.validation import format_suggestion


def has_any_tag(case: Case, tags: Sequence[str]) -> bool:
    """Return whether `case` has one of `tags`. Empty `tags` match every case."""
    return not tags or any(tag in tags for tag in case.tags)


def is_selected(case: Case, options: Options) -> bool:
    """Return whether `case` passes the `--case` and `--tag` filters."""
    is_named = not options.case_ids or not options.case_id_set.isdisjoint((case.id, case.dataset))
    if not is_named and not any(_matches_case(pattern, case) for pattern in options.case_globs):
        return False
    return has_any_tag(case, options.tags)


def select_lane_cases(suite: Suite, options: Options) -> list[Case]:
    """Return the selected cases of the lane, across all shards."""
    tags = suite.config.lanes[options.lane].tags
    return [case for case in suite.cases.values() if has_any_tag(case, tags) and is_selected(case, options)]


def select_shard_cases(suite: Suite, options: Options) -> list[Case]:
    """Return this shard's cases. Raise UsageError if an id or tag matches nothing, as a typo would test nothing."""
    selected = select_lane_cases(suite, options)
    selected_names = {name for case in selected for name in (case.id, case.dataset)}
    for pattern in options.case_ids:
        if pattern not in selected_names and not any(_matches_case(pattern, case) for case in selected):
            hint = "; it lacks the tags" if pattern in suite.cases else format_suggestion(pattern, suite.cases)
            raise UsageError(f"the {options.lane} lane has no case `{pattern}`{hint}")
    tags_in_use: set[str] = set()
    for case in suite.cases.values():
        tags_in_use.update(case.tags)
    for tag in (*options.tags, *suite.config.lanes[options.lane].tags):
        if tag not in tags_in_use:
            raise UsageError(f"no case has the tag `{tag}`{format_suggestion(tag, tags_in_use)}")
    if not selected:
        raise UsageError(f"no case of the {options.lane} lane has those tags")
    return [case for case in selected if options.is_in_shard(case)]


def _matches_case(pattern: str, case: Case) -> bool:
    """Return whether the `--case` `pattern` selects `case`. A dataset's name selects all its rows."""
    if pattern in (case.id, case.dataset):
        return True
    return "*" in pattern and fnmatchcase(case.id, pattern)
