"""The test that head loses no more attempts than base."""

from random import Random

import pytest

from evalharness.gate.lost_attempts import find_lost_attempts
from evalharness.gate.sampler import Sampler
from evalharness.gate.simulation import build_observation
from evalharness.model import BASE, HEAD, Observation, Outcome, Phase
from evalharness.model.diagnostics import Code


@pytest.mark.parametrize(
    ("stopped_variants", "expected_codes"), [([HEAD], [Code.HEAD_LOSES_ATTEMPTS]), ([BASE, HEAD], []), ([], [])]
)
def test_attempts_that_only_head_could_not_send_are_lost(stopped_variants, expected_codes):
    def run_attempt(spec):
        if spec.phase is Phase.CONFIRM and spec.variant in stopped_variants:
            return Observation(spec, Outcome.DISCARDED)  # the circuit is open
        return build_observation(spec, Outcome.PASS)._replace(retries=int(spec.phase is Phase.SCREEN))

    sampler = Sampler(lambda batch: list(map(run_attempt, batch)), None, Random(0))
    sampler.sample_head({"a": 3})
    assert [item.code for item in find_lost_attempts(["a"], sampler, is_application=True)] == expected_codes
