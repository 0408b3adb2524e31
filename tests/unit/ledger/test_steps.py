"""The stored form of an attempt's steps."""

import json
from random import Random

from evalharness.ledger.steps import deserialize_steps, serialize_steps
from evalharness.model import Output, Step


def build_agent_steps(step_count):
    """Return the steps of an agent whose conversation grows, with a guardrail call before each."""
    messages = [{"role": "tool", "content": f"{index:1000}"} for index in range(step_count)]
    requests = ([{"input": "Is it safe?"}, {"messages": messages[: index + 1]}] for index in range(step_count))
    return tuple(Step(request, Output("ok")) for pair in requests for request in pair)


def test_size_is_linear_in_the_number_of_steps():
    assert len(serialize_steps(build_agent_steps(50))) < 11 * len(serialize_steps(build_agent_steps(5)))


def test_random_steps_round_trip():
    random = Random(0)

    def build_request():
        values = [None, 1, True, "text", *([random.choice([1, True, {}]) for _ in range(size)] for size in range(4))]
        return {key: random.choice(values) for key in random.sample("abc", random.randrange(4))} or None

    for _ in range(200):
        steps = tuple(Step(build_request(), Output("ok")) for _ in range(12))
        assert json.dumps(deserialize_steps(serialize_steps(steps))) == json.dumps(steps)
