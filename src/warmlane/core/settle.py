"""From an outcome to a row of the ledger."""

from warmlane.core.attempt import Attempt, Kind
from warmlane.core.edits import Edits
from warmlane.core.failover import Step
from warmlane.core.money import Rates, cost_usd, no_cache_cost_usd, to_nano
from warmlane.core.outcome import Outcome
from warmlane.core.prompt import Prompt


def attempt_row(
    request_id: str,
    number: int,
    prompt: Prompt,
    step: Step,
    edits: Edits,
    outcome: Outcome,
    rates: Rates | None,
    *,
    final: bool,
    kind: Kind,
    tenant: str | None,
    provider: str,
    upstream: str,
    streamed: bool,
) -> Attempt:
    usage, candidate = outcome.usage, step.candidate
    # Our token counts are estimates, so the prediction is scaled to the host's own count.
    scale = usage.input_tokens / prompt.tokens if usage.input_tokens and prompt.tokens else 1
    no_cache_usd = (no_cache_cost_usd(usage, rates) if kind == "request" else 0) if rates else None
    return Attempt(
        request_id=request_id,
        number=number,
        final=final,
        kind=kind,
        started_at=outcome.started_at,
        tenant=tenant,
        format=prompt.format,
        model=prompt.model,
        served_model=outcome.served_model,
        provider=provider,
        upstream=upstream,
        reason=step.reason,
        edits=edits.names(),
        streamed=streamed,
        result=outcome.result,
        status=outcome.status,
        error=outcome.error,
        ttft_s=outcome.ttft_s,
        duration_s=outcome.duration_s,
        predicted_read_tokens=round(candidate.warm_tokens * scale),
        input_tokens=usage.input_tokens,
        cache_read_tokens=usage.read_tokens,
        cache_write_tokens=usage.write_tokens,
        long_write_tokens=usage.long_write_tokens,
        output_tokens=usage.output_tokens,
        billed_nano_usd=to_nano(usage.stated_usd),
        computed_nano_usd=to_nano(cost_usd(usage, rates)) if rates else None,
        no_cache_nano_usd=to_nano(no_cache_usd),
        rates=rates,
    )
