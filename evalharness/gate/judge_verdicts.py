"""Cases that a model grades. A judge's errors repeat, so its verdict on one output counts once."""

from collections.abc import Iterable, Sequence

from evalharness.gate.policy import JUDGE
from evalharness.gate.stats.permutation import compute_p_value, draw_failure, flip_sign
from evalharness.model import Observation, Outcome, PassCounts
from evalharness.model.contracts import JUDGE_FAILURE


def is_failed_by_judge(observation: Observation) -> bool:
    grade = observation.grade
    return observation.outcome is Outcome.FAIL and grade is not None and grade.failure_type == JUDGE_FAILURE


def is_failed_by_program(observation: Observation) -> bool:
    return observation.outcome is Outcome.FAIL and not is_failed_by_judge(observation)


class DistinctVerdicts:
    """The outputs of one case on which a test has counted the judge's verdict. Every test deduplicates with this."""

    def __init__(self) -> None:
        self.has_repeated = False
        self._output_hashes: set[str | None] = set()

    def add(self, *observations: Observation) -> bool:
        """Record attempts that were made together, and return whether none repeats a counted verdict.

        A failure by any other grader counts every time.
        """
        hashes = {item.output_hash for item in observations if item.passed or is_failed_by_judge(item)}
        are_distinct = self._output_hashes.isdisjoint(hashes)
        self._output_hashes |= hashes
        self.has_repeated |= not are_distinct
        return are_distinct


def count_distinct_verdicts(observations: Iterable[Observation]) -> PassCounts:
    verdicts = DistinctVerdicts()
    passes = [item.passed for item in observations if item.outcome.is_valid and verdicts.add(item)]
    return PassCounts(sum(passes), len(passes))


def deduplicate_against(reference: PassCounts, observations: Sequence[Observation]) -> tuple[PassCounts, PassCounts]:
    """Return `reference` and the counts of `observations`, with each verdict counted once.

    Stored counts do not say how many distinct outputs they hold, so they are assumed to repeat as much.
    """
    distinct = count_distinct_verdicts(observations)
    has_repeats = distinct.valid < sum(observation.outcome.is_valid for observation in observations)
    if has_repeats and reference.valid > distinct.valid:
        reference = PassCounts(round(reference.rate * distinct.valid), distinct.valid)
    return reference, distinct


def compute_judge_error_p_value(broken_count: int, at_risk_count: int, error_rate: float = JUDGE.error_rate) -> float:
    """Return the probability that a good judge's errors alone break `broken_count` of `at_risk_count` cases."""
    return compute_p_value(draw_failure(index < broken_count, error_rate) for index in range(at_risk_count))


def is_joint_decrease(
    broken_count: int, fixed_count: int, at_risk_count: int, base_counts: PassCounts, alpha: float
) -> bool:
    """Return whether more judged cases broke than the judge's errors explain. Each case counts once.

    A team may have kept only the cases that the judge passed, and those can only break, so its error rate must not
    explain the count. Cases that fail on base break and are fixed alike, which the sign-flip test allows for. That
    test needs many cases, so it is also enough that the net count exceeds base's own failure rate.
    """
    at_risk_count = max(broken_count, at_risk_count)
    if compute_judge_error_p_value(broken_count, at_risk_count) > alpha:
        return False
    sign_flip_p = compute_p_value([flip_sign(-1)] * broken_count + [flip_sign(1)] * fixed_count)
    failure_rate = max(JUDGE.error_rate, (base_counts.failed + 1) / (base_counts.valid + 2))
    return (
        min(sign_flip_p, compute_judge_error_p_value(broken_count - fixed_count, at_risk_count, failure_rate)) <= alpha
    )
