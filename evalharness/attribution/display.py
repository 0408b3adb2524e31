"""Building the `Edit` records that reports display."""

import re
from collections.abc import Sequence

from evalharness.model import hash_text
from evalharness.model.edits import DiffTag, Edit, join_new_text, join_old_text
from evalharness.word_diff import diff_words, shorten_diff

HIDDEN_NOTE = "the change is in a part that is not shown"
_FILE_DATA = re.compile(r"data:[\w/+.-]+;base64,[\w+/=]+")


def build_text_edit(part: str, old: str, new: str) -> Edit:
    """Return the truncated word diff of `old` and `new`, which must already be redacted."""
    if old == new:
        return Edit(part, note=HIDDEN_NOTE)
    if old.strip() == new.strip():
        return Edit(part, shorten_diff(diff_words(old, new))[0], note="only the spacing changed")
    old, new = (_FILE_DATA.sub(lambda data: f"[file {hash_text(data[0])[:8]}]", text.strip()) for text in (old, new))
    segments, omitted_count = shorten_diff(diff_words(old, new))
    return Edit(part, segments, omitted_word_count=omitted_count)


def format_diff(edits: Sequence[Edit]) -> str | None:
    """Return `edits` as diff lines, for `cause` in the JSON report."""
    lines = []
    heading = None
    for edit in edits:
        if edit.part != heading:
            heading = edit.part
            lines.append(f"@@ {heading} @@" if edit.segments else f"@@ {heading}: {edit.note} @@")
        tags = {segment.tag for segment in edit.segments}
        if tags - {DiffTag.ADDED}:
            lines += [f"- {line}" for line in join_old_text(edit.segments).splitlines()]
        if tags - {DiffTag.REMOVED}:
            lines += [f"+ {line}" for line in join_new_text(edit.segments).splitlines()]
    return "\n".join(lines) or None
