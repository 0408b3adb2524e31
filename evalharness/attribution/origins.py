"""Giving each displayed request edit the file and line that it comes from."""

import time
from collections.abc import Sequence
from dataclasses import replace

from evalharness.attribution.request_diff import list_request_edits
from evalharness.attribution.reverts import Reverter
from evalharness.attribution.search import MAX_EDITS
from evalharness.model.edits import Edit
from evalharness.secrets.redaction import Redactor
from evalharness.targets import PreparedCase

MAX_SECONDS = 10.0  # for all the cases of one check


class OriginFinder:
    def __init__(self, reverter: Reverter, redactor: Redactor) -> None:
        self._reverter = reverter
        self._redactor = redactor
        self._deadline = time.monotonic() + MAX_SECONDS

    def locate_edits(
        self, case_id: str, head: PreparedCase, edits: Sequence[Edit], causes: Sequence[Edit]
    ) -> list[Edit]:
        """An edit comes from the line whose revert undoes it, or else from the one of `causes` that contains it."""
        origins: dict[int, Edit] = {}
        line_edits = self._reverter.list_levels([case_id])[-1] if time.monotonic() < self._deadline else []
        for reverted in line_edits[:MAX_EDITS]:
            if len(origins) == len(edits) or time.monotonic() > self._deadline:
                break
            revert = self._reverter.load_revert(reverted)
            if revert is None or revert.spec or case_id not in revert.cases:
                continue
            for undone in list_request_edits(revert.cases[case_id], head, (), self._redactor):
                matches = (index for index, edit in enumerate(edits) if edit == undone and index not in origins)
                if (index := next(matches, None)) is not None:
                    origins[index] = self._reverter.change.build_display_edit(reverted)
        located = []
        for index, edit in enumerate(edits):
            origin = origins.get(index) or next((cause for cause in causes if cause.contains_changes(edit)), edit)
            located.append(replace(edit, file=origin.file, line=origin.line))
        return located
