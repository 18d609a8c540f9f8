import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.gateway import chat, pool, words
from warmlane.sim import presets


async def test_metrics_add_up_to_the_hosts_own_totals(gateway, serve):
    host, model = presets.reseller(), 'odd"name\n'
    client = await gateway(pool("openai-compatible", await serve(host)))
    for streamed in (False, True):
        await client.post(chat(words(2000), model=model, stream=streamed))
    await client.post(b"{")
    await client.rows()
    page = (await client.send("GET", "/metrics")).body.decode()
    samples = [sample for family in text_string_to_metric_families(page) for sample in family.samples]

    def total(name, **labels):
        return sum(
            s.value for s in samples if s.name == f"warmlane_{name}" and labels.items() <= s.labels.items()
        )

    totals = host.totals()
    assert total("attempts_total", model=model, result="ok") == 2
    assert (total("input_tokens_total"), total("cache_read_tokens_total")) == (totals.input, totals.read)
    assert total("cost_usd_total", basis="billed") == pytest.approx(totals.cost_usd)
    assert (total("ttft_seconds_count"), total("refusals_total", code="invalid_json")) == (1, 1)
