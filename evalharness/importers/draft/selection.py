"""Select a small, diverse subset of any number of examples, in one pass and bounded memory."""

import heapq
import math
import re
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import NamedTuple

from evalharness.importers.draft.example import Example
from evalharness.importers.draft.outputs import extract_values, is_label
from evalharness.model.messages import is_instruction

SAMPLE_SIZE = 500
MAX_FEATURES = 100
MAX_FEATURE_VALUES = 100  # per feature; one with more values is an id or a name, not a category
MAX_FEATURE_EXAMPLES = 1_000
COVERAGE_DECAY_EXPONENT = 3  # high enough that the first example of a rare label outranks the second of a common one
MAX_COMPARED_CHARACTERS = 2_000

# What distinguishes an example: its system prompt, a label in its output, a tool that it calls.
Features = dict[Hashable, Hashable]


class _Candidate(NamedTuple):
    rank: int  # a hash of the messages, so that selection is deterministic and equal requests count once
    example: Example
    features: Features


@dataclass
class _FeatureStats:
    counts: Counter[Hashable] = field(default_factory=Counter)
    examples: dict[Hashable, _Candidate] = field(default_factory=dict)  # one for each value
    has_too_many_values: bool = False


def _extract_features(example: Example) -> Features:
    first = example.messages[0]
    features: Features = {
        "system": hash(str(first["content"])) if is_instruction(first) else None,
        "last turn": example.messages[-1]["role"],
        "turns": len(example.messages).bit_length(),
        "length": len(example.input).bit_length() // 2,
    }
    if example.label:
        features["expected"] = str(example.label.value)
        if example.output:
            features["is failure"] = str(example.label.value).casefold() not in example.output.display_text.casefold()
    values = extract_values(example.output) if example.output else {}
    for path, value in values.items():
        features["type", path] = type(value).__name__
        if isinstance(value, bool) or is_label(value):
            features["label", path] = value
    return features


class ExampleSampler:
    """A uniform sample plus one example per feature value, so that rare categories in a long log are retained."""

    def __init__(self, count: int) -> None:
        self.example_count = 0
        self._size = max(SAMPLE_SIZE, 2 * count)
        self._uniform_sample: dict[int, _Candidate] = {}
        self._ranks: list[int] = []  # a min-heap of the uniform sample's ranks; the lowest is evicted first
        self._features: dict[Hashable, _FeatureStats] = {}
        self._feature_example_count = 0

    def add(self, example: Example) -> None:
        self.example_count += 1
        digest = blake2b(repr(example.messages).encode(), digest_size=8).digest()
        candidate = _Candidate(int.from_bytes(digest), example, _extract_features(example))
        for name, value in candidate.features.items():
            self._count_feature(name, value, candidate)
        if candidate.rank not in self._uniform_sample:
            self._uniform_sample[candidate.rank] = candidate
            heapq.heappush(self._ranks, candidate.rank)
            if len(self._uniform_sample) > self._size:
                del self._uniform_sample[heapq.heappop(self._ranks)]

    def _count_feature(self, name: Hashable, value: Hashable, candidate: _Candidate) -> None:
        if name not in self._features and len(self._features) < MAX_FEATURES:
            self._features[name] = _FeatureStats()
        feature = self._features.get(name)
        if not feature or feature.has_too_many_values:
            return
        feature.counts[value] += 1
        if len(feature.counts) > MAX_FEATURE_VALUES:
            self._feature_example_count -= len(feature.examples)
            self._features[name] = _FeatureStats(has_too_many_values=True)
        elif value in feature.examples:
            if candidate.rank > feature.examples[value].rank:
                feature.examples[value] = candidate
        elif self._feature_example_count < MAX_FEATURE_EXAMPLES:
            self._feature_example_count += 1
            feature.examples[value] = candidate

    def _list_candidates(self) -> list[_Candidate]:
        by_rank = {}
        for feature in self._features.values():
            by_rank.update({candidate.rank: candidate for candidate in feature.examples.values()})
        by_rank.update(self._uniform_sample)
        return [by_rank[rank] for rank in sorted(by_rank)]

    def list_examples(self) -> list[Example]:
        return [candidate.example for candidate in self._list_candidates()]

    def iterate_by_diversity(self) -> Iterator[Example]:
        """Yield examples greedily: least covered features first, and words least similar to those already yielded."""
        remaining = {candidate.rank: candidate for candidate in self._list_candidates()}
        words = {rank: _tokenize_words(candidate.example.input) for rank, candidate in remaining.items()}
        similarity = dict.fromkeys(remaining, 0.0)  # Jaccard similarity to the nearest selected example
        selected_counts: Counter[tuple[Hashable, Hashable]] = Counter()

        def score_candidate(rank: int) -> float:
            total = 1 - similarity[rank]
            for name, value in remaining[rank].features.items():
                count = self._features[name].counts[value] if name in self._features else 0
                total += math.log1p(count) / (1 + selected_counts[name, value]) ** COVERAGE_DECAY_EXPONENT
            return total

        while remaining:
            best = remaining.pop(max(remaining, key=score_candidate))
            yield best.example
            selected_counts.update(best.features.items())
            for rank in remaining:
                intersection_size = len(words[rank] & words[best.rank])
                union_size = len(words[rank]) + len(words[best.rank]) - intersection_size
                similarity[rank] = max(similarity[rank], intersection_size / max(1, union_size))


def _tokenize_words(text: str) -> set[str]:
    """Return the words of `text` without numbers, so that inputs that differ only in numbers are equal."""
    return set(re.findall(r"[\u3040-\u9fff]|[^\W\d]+", text[-MAX_COMPARED_CHARACTERS:].casefold()))
