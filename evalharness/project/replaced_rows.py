"""Detecting a change that adds rows that base cannot run and edits their request, leaving nothing to compare."""

from collections.abc import Sequence

from evalharness.model import Case, hash_json
from evalharness.model.messages import extract_text
from evalharness.project.variants import Variants


def is_request_edited(name: str, rows: Sequence[Case], variants: Variants) -> bool:
    """Return whether the `rows` that base cannot run have a request that none of base's rows has."""
    base_rows = [case for case in variants.base_suite.cases.values() if case.dataset == name]
    rows = [row for row in rows if row.id not in variants.base.cases]
    if not base_rows or not rows:
        return False
    if variants.base_target is not variants.head_target:
        return True
    return set(map(_hash_shared_request, base_rows)).isdisjoint(map(_hash_shared_request, rows))


def _hash_shared_request(case: Case) -> str:
    """Hash the part of the request that rows share: all but the variables, or else all but the last message."""
    texts = [extract_text(message.get("content")) for message in case.messages]
    if not case.variables:
        texts.pop()
    for value in sorted(map(str, case.variables.values()), key=len, reverse=True):
        texts = [text.replace(value, "") for text in texts]
    return hash_json([texts, case.tools, case.params])
