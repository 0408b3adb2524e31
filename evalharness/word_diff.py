"""Word-level diffs of two texts."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from evalharness.model.edits import DiffSegment, DiffTag

ELLIPSIS = "…"
CONTEXT_LENGTH = 40  # characters on each side of a change
MAX_SEGMENT_LENGTH = 300
MAX_DIFF_LENGTH = 1200
# difflib's diffs are the most readable, but its time grows with the product of the lengths, and faster if items repeat.
MAX_DIFFLIB_COMPARISONS = 40_000
MAX_ALIGNMENT_CELLS = 1_000_000_000  # of rapidfuzz's matrix, at one bit per cell; enough for two texts of 100 kB
MIN_ANCHOR_LENGTH = 8  # characters; a shorter match, such as "of the", is often coincidental

_UNSPACED_SCRIPTS = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese: one token per character
_TOKEN = re.compile(rf"\d+(?:[.,]\d+)*(?!\w)|[^\W{_UNSPACED_SCRIPTS}]+|\s+|.", re.DOTALL)


class DiffSpan(NamedTuple):
    """A difference between two sequences: `old[old_start:old_end]` became `new[new_start:new_end]`."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int

    @property
    def comparison_count(self) -> int:
        return (self.old_end - self.old_start) * (self.new_end - self.new_start)


def diff_words(old: str, new: str) -> list[DiffSegment]:
    """Return segments that cover all of `old` and `new`. A removed segment precedes its replacement."""
    old_words = _TOKEN.findall(old)
    new_words = _TOKEN.findall(new)
    segments = []
    old_index = 0
    for span in _merge_adjacent_spans(find_differences(old_words, new_words), old_words):
        segments.append(DiffSegment(DiffTag.SAME, "".join(old_words[old_index : span.old_start])))
        segments.append(DiffSegment(DiffTag.REMOVED, "".join(old_words[span.old_start : span.old_end])))
        segments.append(DiffSegment(DiffTag.ADDED, "".join(new_words[span.new_start : span.new_end])))
        old_index = span.old_end
    segments.append(DiffSegment(DiffTag.SAME, "".join(old_words[old_index:])))
    return [segment for segment in segments if segment.text]


def shorten_diff(segments: Sequence[DiffSegment]) -> tuple[list[DiffSegment], int]:
    """Return the changed `segments` with context, truncated, and the number of changed words omitted."""
    shortened = []
    omitted_word_count = 0
    remaining_length = MAX_DIFF_LENGTH
    for index, segment in enumerate(segments):
        if segment.tag is DiffTag.SAME:
            if remaining_length > 0:
                is_last = index == len(segments) - 1
                shortened.append(
                    DiffSegment(DiffTag.SAME, _truncate_context(segment.text, is_first=index == 0, is_last=is_last))
                )
                remaining_length -= len(shortened[-1].text)
            continue
        # A removed segment is never displayed without its replacement.
        is_replacement = segment.tag is DiffTag.ADDED and index > 0 and len(shortened) == index
        if remaining_length <= 0 and not is_replacement:
            omitted_word_count += len(segment.text.split())
            continue
        text = segment.text
        if len(text) > MAX_SEGMENT_LENGTH:
            omitted_word_count += len(text[MAX_SEGMENT_LENGTH:].split())
            text = text[:MAX_SEGMENT_LENGTH] + ELLIPSIS
        shortened.append(DiffSegment(segment.tag, text))
        remaining_length -= len(text)
    if len(shortened) < len(segments):
        shortened.append(DiffSegment(DiffTag.SAME, ELLIPSIS))
    return shortened, omitted_word_count


def _truncate_context(text: str, *, is_first: bool, is_last: bool) -> str:
    """Return the ends of the unchanged `text` that adjoin a change, truncated at word boundaries if possible."""
    if len(text) <= (CONTEXT_LENGTH if is_first or is_last else 2 * CONTEXT_LENGTH):
        return text
    start = text[:CONTEXT_LENGTH].rpartition(" ")[0] or text[:CONTEXT_LENGTH]
    end = text[-CONTEXT_LENGTH:].partition(" ")[2] or text[-CONTEXT_LENGTH:]
    if is_last:
        return start + ELLIPSIS
    return ELLIPSIS + end if is_first else f"{start} {ELLIPSIS} {end}"


def _merge_adjacent_spans(spans: Sequence[DiffSpan], old_words: Sequence[str]) -> list[DiffSpan]:
    """Merge `spans` that only spaces separate, which are more readable as one change."""
    merged: list[DiffSpan] = []
    for span in spans:
        if merged and not "".join(old_words[merged[-1].old_end : span.old_start]).strip(" "):
            merged[-1] = merged[-1]._replace(old_end=span.old_end, new_end=span.new_end)
        else:
            merged.append(span)
    return merged


def find_differences(old: Sequence[str], new: Sequence[str]) -> list[DiffSpan]:
    """Return the spans in which `old` and `new` differ, in order. Long inputs get coarser spans, to bound the time."""
    span = _trim_common_items(old, new, DiffSpan(0, len(old), 0, len(new)))
    gaps = [span] if span.comparison_count <= MAX_DIFFLIB_COMPARISONS else _split_at_anchors(old, new, span)
    return [difference for gap in gaps for difference in _refine_span(old, new, gap)]


def _trim_common_items(old: Sequence[str], new: Sequence[str], span: DiffSpan) -> DiffSpan:
    """Return `span` without the common prefix and suffix of its two ranges."""
    old_start, old_end, new_start, new_end = span
    while old_start < old_end and new_start < new_end and old[old_start] == new[new_start]:
        old_start += 1
        new_start += 1
    while old_start < old_end and new_start < new_end and old[old_end - 1] == new[new_end - 1]:
        old_end -= 1
        new_end -= 1
    return DiffSpan(old_start, old_end, new_start, new_end)


def _split_at_anchors(old: Sequence[str], new: Sequence[str], span: DiffSpan) -> list[DiffSpan]:
    """Return the gaps in `span` between the items of long matching blocks."""
    # Whitespace matches everywhere, so it would distort the alignment.
    old_indexes = [index for index in range(span.old_start, span.old_end) if old[index].strip()]
    new_indexes = [index for index in range(span.new_start, span.new_end) if new[index].strip()]
    old_items = [old[index] for index in old_indexes]
    gaps = []
    old_start, new_start = span.old_start, span.new_start
    for i, j, size in _find_matching_blocks(old_items, [new[index] for index in new_indexes]):
        if sum(map(len, old_items[i : i + size])) >= MIN_ANCHOR_LENGTH:
            for old_index, new_index in zip(old_indexes[i : i + size], new_indexes[j : j + size], strict=True):
                gaps.append(DiffSpan(old_start, old_index, new_start, new_index))
                old_start, new_start = old_index + 1, new_index + 1
    return [*gaps, DiffSpan(old_start, span.old_end, new_start, span.new_end)]


def _find_matching_blocks(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int, int]]:
    """Return `(old_index, new_index, size)` of each aligned block, or nothing above `MAX_ALIGNMENT_CELLS`."""
    from rapidfuzz.distance import Indel, Levenshtein  # deferred: the import takes 13 ms

    if len(old) * len(new) <= MAX_ALIGNMENT_CELLS:
        operations = Indel.editops(old, new)
    else:
        # Levenshtein aligns shifted text less well, but fills only a band that is as wide as the distance.
        max_distance = MAX_ALIGNMENT_CELLS // max(len(old), len(new))
        distance = Levenshtein.distance(old, new, score_cutoff=max_distance, score_hint=1)
        if distance > max_distance:
            return []
        operations = Levenshtein.editops(old, new, score_hint=distance)
    return [(block.a, block.b, block.size) for block in operations.as_matching_blocks()]


def _refine_span(old: Sequence[str], new: Sequence[str], span: DiffSpan) -> list[DiffSpan]:
    """Return the differences within `span` according to difflib, or all of `span` if it is too large."""
    span = _trim_common_items(old, new, span)
    old_items, new_items = old[span.old_start : span.old_end], new[span.new_start : span.new_end]
    if not 0 < span.comparison_count <= MAX_DIFFLIB_COMPARISONS:
        return [span] if old_items or new_items else []
    opcodes = SequenceMatcher(None, old_items, new_items, autojunk=False).get_opcodes()
    return [
        DiffSpan(span.old_start + i1, span.old_start + i2, span.new_start + j1, span.new_start + j2)
        for tag, i1, i2, j1, j2 in opcodes
        if tag != "equal"
    ]
