import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalharness import word_diff
from evalharness.model.edits import DiffTag, join_new_text, join_old_text
from evalharness.word_diff import diff_words, shorten_diff


def list_changes(segments):
    return [(segment.tag.value, segment.text) for segment in segments if segment.tag is not DiffTag.SAME]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.text("ab 1.\n语é", max_size=40), st.text("ab 1.\n语é", max_size=40))
def test_segments_reconstruct_both_texts(old, new):
    segments = diff_words(old, new)
    assert (join_old_text(segments), join_new_text(segments)) == (old, new)


def test_numbers_and_adjacent_words_form_single_changes():
    segments = diff_words("Pay 1,250.50 in whole cents.", "Pay 1,250.75 in US dollars.")
    assert list_changes(segments) == [
        ("removed", "1,250.50"),
        ("added", "1,250.75"),
        ("removed", "whole cents"),
        ("added", "US dollars"),
    ]


def test_distant_changes_in_a_long_text_are_all_displayed():
    old = " ".join(f"w{number}" for number in range(20_000))
    new = old.replace("w7 ", "first ").replace("w19990 ", "last ")
    shortened, omitted_count = shorten_diff(diff_words(old, new))
    assert list_changes(shortened) == [("removed", "w7"), ("added", "first"), ("removed", "w19990"), ("added", "last")]
    assert not omitted_count and len(join_new_text(shortened)) < 200 and "…" in join_new_text(shortened)


def test_rewrite_displays_both_texts_and_counts_omitted_words():
    shortened, omitted_count = shorten_diff(diff_words("old " * 1000, "new " * 1000))
    assert [segment.tag for segment in shortened[:2]] == [DiffTag.REMOVED, DiffTag.ADDED]
    assert omitted_count == 2000 - 2 * 75


def test_text_between_a_long_insertion_and_a_long_deletion_is_unchanged():
    added, common, removed = ("".join(f"{prefix}{number}\n" for number in range(300)) for prefix in "acr")
    segments = diff_words(f"{common}end\n{removed}", f"{added}{common}end")
    assert list_changes(segments) == [("added", added), ("removed", f"\n{removed}")]


@pytest.mark.parametrize("max_cells", [10**9, 10_000, 1], ids=["indel", "levenshtein", "no alignment"])
def test_segments_of_long_texts_reconstruct_both_texts(monkeypatch, max_cells):
    monkeypatch.setattr(word_diff, "MAX_ALIGNMENT_CELLS", max_cells)
    old = " ".join(f"w{number}" for number in range(500))
    new = old.replace("w7 ", "").replace("w250 ", "w250\n").replace("w490", "last word")
    segments = diff_words(old, new)
    assert (join_old_text(segments), join_new_text(segments)) == (old, new)
    assert len(list_changes(segments)) == (2 if max_cells == 1 else 5)
