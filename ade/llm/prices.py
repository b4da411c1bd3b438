"""List prices, from the table that ships with `genai-prices`. Nothing is fetched."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

from ade.llm.endpoint import find_endpoint
from ade.records.llm import LlmSettings, Price

NAMES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached_input": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
}


def price_at_its_server(spec: str, settings: LlmSettings) -> Price | None:
    """That of the provider at its address. Behind an unknown gateway, it is that of the model's maker."""
    endpoint = find_endpoint(spec, settings)
    if endpoint.is_on_this_machine:
        return None
    return list_price(endpoint.model, url=endpoint.url) or list_price(endpoint.model, spec.partition(":")[0])


def list_price(model: str, provider: str | None = None, url: str | None = None) -> Price | None:
    """Of a request of ordinary length. Where the hour of the day matters, the dearest counts."""
    from genai_prices.data_snapshot import get_snapshot

    try:
        listed = get_snapshot().find_provider_model(model, None, provider, url)[1]
    except LookupError:
        return None
    now = datetime.now(UTC)
    through_a_day = [listed.get_prices(now + timedelta(hours=hour)) for hour in range(24)]
    rates = {ours: [_rate(getattr(each, theirs, None)) for each in through_a_day] for ours, theirs in NAMES.items()}
    dearest = {name: max(known) for name, each in rates.items() if (known := [x for x in each if x is not None])}
    return Price(**dearest) if dearest.keys() >= {"input", "output"} else None


def _rate(listed: object) -> float | None:
    base = getattr(listed, "base", listed)
    return float(base) if isinstance(base, Decimal) else None
