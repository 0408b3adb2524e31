"""Splitting the difference between two texts into hunks, and each hunk into line edits."""

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from evalharness.word_diff import find_differences

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_WORD = re.compile(r"\w+")
MIN_SIMILARITY = 0.4  # the fraction of words that a line shares with its replacement
MAX_LINE_DISTANCE = 30  # between a line and its replacement


class LineEdit(NamedTuple):
    """`old` became `new`, which is at offset `start` of the new text."""

    start: int
    old: str
    new: str

    @property
    def is_blank(self) -> bool:
        return not (self.old + self.new).strip()


def diff_lines(old: str, new: str) -> list[list[LineEdit]]:
    """Return the hunks, which are runs of changed lines. A blank line joins the edit before or after it."""
    old_lines, new_lines = _LINE.findall(old), _LINE.findall(new)
    hunks = []
    offset = line_index = 0
    for span in find_differences(old_lines, new_lines):
        offset += sum(map(len, new_lines[line_index : span.new_start]))
        line_index = span.new_end
        edits: list[LineEdit] = []
        for pair in _pair_lines(old_lines[span.old_start : span.old_end], new_lines[span.new_start : span.new_end]):
            edit = LineEdit(offset, *pair)
            offset += len(edit.new)
            if edits and (edit.is_blank or edits[-1].is_blank):
                edits[-1] = LineEdit(edits[-1].start, edits[-1].old + edit.old, edits[-1].new + edit.new)
            else:
                edits.append(edit)
        hunks.append(edits)
    return hunks


def revert_lines(text: str, edits: Sequence[LineEdit]) -> str:
    """Return `text` with `edits`, an ordered subset of its edits, reverted."""
    pieces = []
    offset = 0
    for edit in edits:
        pieces += [text[offset : edit.start], edit.old]
        offset = edit.start + len(edit.new)
    pieces = list(filter(None, [*pieces, text[offset:]]))
    # A last line without a line break may no longer be last.
    return "".join([piece if piece.endswith("\n") else piece + "\n" for piece in pieces[:-1]] + pieces[-1:])


def _pair_lines(old: list[str], new: list[str]) -> Iterator[tuple[str, str]]:
    """Pair similar lines, and pair the lines between them by position. A missing line is an empty string."""
    old_words = list(map(extract_words, old))
    new_words = list(map(extract_words, new))
    old_start = new_start = 0
    for index, words in enumerate(old_words):
        candidates = new_words[new_start : new_start + MAX_LINE_DISTANCE]
        similarities = [compute_similarity(words, other) for other in candidates]
        best = max(similarities, default=0.0)
        if best < MIN_SIMILARITY:
            continue
        match = new_start + similarities.index(best)
        competitors = old_words[index + 1 : index + MAX_LINE_DISTANCE]
        if any(compute_similarity(competitor, new_words[match]) > best for competitor in competitors):
            continue
        yield from zip_longest(old[old_start:index], new[new_start:match], fillvalue="")
        yield old[index], new[match]
        old_start = index + 1
        new_start = match + 1
    yield from zip_longest(old[old_start:], new[new_start:], fillvalue="")


def extract_words(text: str) -> set[str]:
    return set(_WORD.findall(text.lower()))


def compute_similarity(first: set[str], second: set[str]) -> float:
    return 2 * len(first & second) / max(1, len(first) + len(second))
