"""Whether head loses more attempts than base. A lost attempt is retried, so the survivors alone could all pass."""

from collections.abc import Iterator, Sequence

from evalharness.gate.policy import LOSSES
from evalharness.gate.sampler import Pair, Sampler
from evalharness.gate.stats.permutation import compute_p_value, flip_sign
from evalharness.model import BASE, HEAD, Observation, Outcome, Phase
from evalharness.model.diagnostics import Code, Diagnostic

_LOST_OUTCOMES = (Outcome.DISCARDED, Outcome.NO_RESPONSE)


def find_lost_attempts(case_ids: Sequence[str], sampler: Sampler, *, is_application: bool) -> Iterator[Diagnostic]:
    """Test the pairs of `case_ids`, whatever the cause of a loss. An outage affects both halves of a pair."""

    def is_lost(observation: Observation) -> bool:
        """An application is retried after its own retries have failed, so its user would have seen that failure."""
        is_retried = is_application and observation.retries > 0
        return is_retried or observation.outcome in _LOST_OUTCOMES

    def compute_difference(pair: Pair) -> int:
        return is_lost(pair.base) - is_lost(pair.head)

    def has_excess_losses() -> bool:
        return compute_p_value(flip_sign(compute_difference(pair)) for pair in pairs) <= LOSSES.excess_p

    on_head = [item for case_id in case_ids for item in sampler.get_observations(case_id, HEAD)]
    lost = list(filter(is_lost, on_head))
    if not lost or not any(item.outcome.is_valid for item in on_head):
        return
    pairs = [pair for case_id in case_ids for pair in sampler.list_pairs(case_id)]

    # Must-pass cases are mostly screened on head alone, so their losses have nothing to be compared with yet.
    unpaired_ids = [item.spec.case_id for item in lost if item.spec.pair is None]
    on_base = [item for case_id in case_ids for item in sampler.get_observations(case_id, BASE)]
    if len(unpaired_ids) >= LOSSES.min_unpaired_losses and sum(map(is_lost, on_base)) < len(lost):
        for _ in range(LOSSES.max_batches):
            batch = sampler.sample_spread_pairs(unpaired_ids, LOSSES.batch_pairs, Phase.CONFIRM)
            pairs += batch
            if sum(map(compute_difference, batch)) >= 0 or has_excess_losses():
                break

    if has_excess_losses():
        reasons = (item.grade.reason for item in lost if item.grade and item.outcome in _LOST_OUTCOMES)
        yield Code.HEAD_LOSES_ATTEMPTS(
            head_count=sum(is_lost(pair.head) for pair in pairs),
            base_count=sum(is_lost(pair.base) for pair in pairs),
            pair_count=len(pairs),
            error=next(reasons, "the application's model calls failed or timed out, and it was run again"),
        )
