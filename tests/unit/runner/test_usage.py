"""Built-in prices apply only on a vendor's own host."""

import pytest

from evalharness.model import ModelId, Output, TargetSettings, Trace
from evalharness.model.config import Prices
from evalharness.runner.usage import compute_usage

TRACE = Trace(Output("ok", tokens_in=1000, tokens_out=100))


@pytest.mark.parametrize(
    ("model_id", "expected"),
    [
        (ModelId("gpt-4o-mini", "api.openai.com"), (0.00021, 0)),
        (ModelId("gpt-4o-mini", "gateway.example.com"), (0, 1)),
        (ModelId("unlisted", "api.openai.com"), (0, 1)),
        (ModelId("gpt-4o", "api.openai.com"), (0.0011, 0)),
    ],
)
def test_a_call_has_its_configured_price_or_its_vendors_or_none(model_id, expected):
    usage = compute_usage(TRACE, TargetSettings(model_prices={"gpt-4o": Prices(1, 1)}), model_id)
    assert (usage.cost, usage.unpriced_calls) == pytest.approx(expected)
