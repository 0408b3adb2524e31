"""The judge against its own baseline on the labelled examples, so that its drift is not attributed to the model."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from evalharness.gate.policy import BASELINE, JUDGE
from evalharness.gate.references.baseline_tests import compute_suite_p_value
from evalharness.gate.references.evidence import has_enough_valid_attempts
from evalharness.model import PassCounts, hash_text
from evalharness.model.baselines import JudgeBaseline
from evalharness.model.diagnostics import Code, Diagnostic
from evalharness.runner.judge import Judge, JudgeError
from evalharness.runner.judge.examples import judge_examples
from evalharness.runner.judge.prompt import build_question
from evalharness.suite.judge_examples import JudgeExample


class JudgeDriftTest:
    """One run's test of the judge. In all counts here, `passed` counts the judge's positive verdicts."""

    def __init__(
        self, judge: Judge, examples: Sequence[JudgeExample], baseline: JudgeBaseline, must_stop: Callable[[], bool]
    ) -> None:
        self.baseline = baseline  # as it is to be saved
        self.diagnostics: list[Diagnostic] = []
        self.is_incomplete = False
        self.last_error = ""  # not redacted
        self._judge = judge
        self._must_stop = must_stop
        self._examples = {
            hash_text(build_question(example.check, example.messages, example.output))[:16]: example
            for example in examples
        }

    def run(self, today: str) -> None:
        """Grade the examples that have a baseline, and record in `baseline` whether the judge has drifted."""
        verdicts = {key: counts for key, counts in self.baseline.verdicts.items() if key in self._examples}
        self.baseline = replace(self.baseline, verdicts=verdicts)
        if not verdicts:
            self.baseline = replace(self.baseline, drift_since=None)
            return
        screening = self._sample_test(verdicts, 1)
        if self.is_incomplete:
            return
        count, example_count = agreement = self._count_agreement(screening)
        baseline_rate = self._count_agreement(verdicts).rate
        self.diagnostics.append(
            Code.JUDGE_AGREEMENT(
                count=count, example_count=example_count, rate=agreement.rate, baseline_rate=baseline_rate
            )
        )
        has_drifted = self._have_examples_flipped(screening) or self._have_verdicts_shifted(screening)
        if not self.is_incomplete:
            self.baseline = replace(
                self.baseline, drift_since=(self.baseline.drift_since or today) if has_drifted else None
            )

    def add_new_examples(self) -> None:
        """Grade the examples without a baseline, and add those that got all their verdicts."""
        new_keys = [key for key in self._examples if key not in self.baseline.verdicts]
        sampled = self._sample(new_keys, JUDGE.baseline_verdicts)
        complete = {key: counts for key, counts in sampled.items() if counts.valid == JUDGE.baseline_verdicts}
        if complete and not self.baseline.verdicts:
            rate = self._count_agreement(complete).rate
            self.diagnostics.append(Code.JUDGE_BASELINE_CREATED(rate=rate, example_count=len(complete)))
        if len(complete) < len(new_keys):
            self.diagnostics.append(Code.JUDGE_BASELINE_INCOMPLETE(count=len(new_keys) - len(complete)))
        self.baseline = replace(self.baseline, verdicts={**self.baseline.verdicts, **complete})

    def _have_examples_flipped(self, screening: Mapping[str, PassCounts]) -> bool:
        """Return whether enough examples now consistently get the opposite verdict, be it correct or not."""
        min_count = math.ceil(JUDGE.min_flipped_examples * len(screening))
        suspects = self._find_flipped(screening)
        if len(suspects) < min_count:
            return False
        repeats = JUDGE.confirmation_verdicts
        sampled = self._sample_test(suspects, repeats)
        measured = {key: counts for key, counts in sampled.items() if has_enough_valid_attempts(counts, repeats)}
        return len(self._find_flipped(measured)) >= min_count

    def _find_flipped(self, verdicts: Mapping[str, PassCounts]) -> list[str]:
        return [
            key
            for key, counts in verdicts.items()
            if counts.valid and round(abs(counts.rate - self.baseline.verdicts[key].rate), 9) >= JUDGE.flipped_change
        ]

    def _have_verdicts_shifted(self, screening: Mapping[str, PassCounts]) -> bool:
        was_confirmed = bool(self.baseline.drift_since)
        if not was_confirmed and self._compute_shift_p_value(screening) > BASELINE.suite_screening_p:
            return False
        p_value = self._compute_shift_p_value(self._sample_test(screening, JUDGE.baseline_verdicts))
        return p_value <= (BASELINE.suite_screening_p if was_confirmed else JUDGE.drift_alpha)

    def _compute_shift_p_value(self, verdicts: Mapping[str, PassCounts]) -> float:
        """Return the p-value that the judge passes fewer examples, or agrees with fewer labels."""
        passes = [(self.baseline.verdicts[key], counts) for key, counts in verdicts.items()]
        agreements = [
            (self._count_agreement({key: self.baseline.verdicts[key]}), self._count_agreement({key: counts}))
            for key, counts in verdicts.items()
        ]
        return min(compute_suite_p_value(counts, omit_worst_case=True) for counts in (passes, agreements))

    def _count_agreement(self, verdicts: Mapping[str, PassCounts]) -> PassCounts:
        return PassCounts.merge_all(
            PassCounts(counts.passed if self._examples[key].passes else counts.failed, counts.valid)
            for key, counts in verdicts.items()
        )

    def _sample_test(self, keys: Collection[str], repeats: int) -> dict[str, PassCounts]:
        verdicts = self._sample(keys, repeats)
        if not has_enough_valid_attempts(PassCounts.merge_all(verdicts.values()), len(keys) * repeats):
            self.is_incomplete = True
        return verdicts

    def _sample(self, keys: Collection[str], repeats: int) -> dict[str, PassCounts]:
        batch = list(keys) * repeats
        verdicts = judge_examples(self._judge, [self._examples[key] for key in batch], self._must_stop)
        counts = dict.fromkeys(keys, PassCounts())
        for key, verdict in zip(batch, verdicts, strict=True):
            if isinstance(verdict, JudgeError):
                self.last_error = str(verdict)
            else:
                counts[key] = counts[key].add(verdict.passes)
        return counts
