"""Token usage and cost of model calls. A call without counts or without a price is unknown, and never zero."""

from functools import lru_cache, reduce

from evalharness.model import Output, TargetSettings, Trace, Usage
from evalharness.model.config import VENDOR_HOSTS, ModelId, Prices

MAX_CACHED_COSTS = 10_000  # looking up a list price takes as much CPU as the rest of observing an attempt


def compute_usage(trace: Trace, settings: TargetSettings, model_id: ModelId) -> Usage:
    """Sum the tokens and cost of all model calls in `trace`. `model_id` is for a call that names no model or host."""
    usages = []
    for request, output in trace.steps or [(None, output) for output in trace.model_outputs]:
        if output.tokens_in is None and output.tokens_out is None:
            usages.append(Usage(unmetered_calls=1, unpriced_calls=1))
            continue
        model = str((isinstance(request, dict) and request.get("model")) or model_id.model or output.served_model)
        cost = _compute_cost(output, settings, ModelId(model, output.host or model_id.host))
        call_usage = Usage(
            output.tokens_in or 0,
            output.tokens_out or 0,
            cost or 0.0,
            output.tokens_cached,
            output.tokens_reasoning,
            unpriced_calls=int(cost is None),
            priced_models=((model, settings.prices),) if settings.prices else (),
        )
        usages.append(call_usage)
    return reduce(Usage.merge, usages) if usages else Usage()


def _compute_cost(output: Output, settings: TargetSettings, model_id: ModelId) -> float | None:
    by_model = settings.model_prices
    if prices := settings.prices or by_model.get(model_id.model) or by_model.get(output.served_model or ""):
        return _apply_prices(output, prices)
    vendor = VENDOR_HOSTS.get(model_id.host)
    if not vendor:
        return None
    token_counts = (output.tokens_in, output.tokens_out, output.tokens_cached, output.tokens_cache_written)
    return _compute_vendor_cost(model_id.model, vendor, *token_counts)


def _apply_prices(output: Output, prices: Prices) -> float:
    uncached_tokens = max(0, (output.tokens_in or 0) - output.tokens_cached - output.tokens_cache_written)
    per_million = uncached_tokens * prices.input + (output.tokens_out or 0) * prices.output
    per_million += output.tokens_cached * (prices.input if prices.cached is None else prices.cached)
    per_million += output.tokens_cache_written * (prices.input if prices.cache_write is None else prices.cache_write)
    return per_million / 1_000_000


@lru_cache(maxsize=MAX_CACHED_COSTS)
def _compute_vendor_cost(
    model: str, vendor: str, tokens_in: int | None, tokens_out: int | None, cached: int, cache_written: int
) -> float | None:
    """Use the list prices that genai-prices ships. It makes no request."""
    import genai_prices  # slow to import, and only calls to a vendor's host need it

    usage = genai_prices.Usage(
        input_tokens=tokens_in, output_tokens=tokens_out, cache_read_tokens=cached, cache_write_tokens=cache_written
    )
    try:
        return float(genai_prices.calc_price(usage, model, provider_id=vendor).total_price)
    except (LookupError, ValueError):
        return None
