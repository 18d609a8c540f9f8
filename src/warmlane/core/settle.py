"""From an outcome to a row of the ledger."""

from math import ceil

from warmlane.core.attempt import Attempt, Kind
from warmlane.core.contract import Format
from warmlane.core.lease import Lease
from warmlane.core.miss import Miss
from warmlane.core.money import Rates, cost_usd, no_cache_cost_usd, to_nano
from warmlane.core.outcome import Outcome
from warmlane.core.usage import Usage

Labels = tuple[str | None, Format, str, str, str]  # tenant, format, model, provider, upstream


def row(
    request_id: str, number: int, kind: Kind, labels: Labels, outcome: Outcome, rates: Rates | None
) -> Attempt:
    """As for a call of the client's own, which would have cost the same without us."""
    usage = outcome.usage
    billed, computed = to_nano(usage.stated_usd), to_nano(cost_usd(usage, rates)) if rates else None
    no_cache = (no_cache_cost_usd(usage, rates) if rates else None) if kind == "request" else 0
    return Attempt(
        request_id=request_id,
        number=number,
        kind=kind,
        started_at=outcome.started_at,
        tenant=labels[0],
        format=labels[1],
        model=labels[2],
        served_model=outcome.served_model,
        provider=labels[3],
        upstream=labels[4],
        streamed=outcome.streamed,
        result=outcome.result,
        status=outcome.status,
        error=outcome.error,
        ttft_s=outcome.ttft_s,
        duration_s=outcome.duration_s,
        input_tokens=usage.input_tokens,
        cache_read_tokens=usage.read_tokens,
        cache_write_tokens=usage.write_tokens,
        long_write_tokens=usage.long_write_tokens,
        output_tokens=usage.output_tokens,
        billed_nano_usd=billed,
        computed_nano_usd=computed,
        no_cache_nano_usd=to_nano(no_cache),
        unaided_nano_usd=computed if billed is None else billed,
        rates=rates,
        host_diagnosis=outcome.diagnosis,
    )


def own_row(
    request_id: str, number: int, kind: Kind, labels: Labels, outcome: Outcome, rates: Rates | None
) -> Attempt:
    """For a call that we made unasked."""
    attempt = row(request_id, number, kind, labels, outcome, rates)
    attempt.unaided_nano_usd = 0
    return attempt


def lease_rows(lease: Lease, until: float) -> list[Attempt]:
    """What a lease has cost since it was last booked: rent by the hour, and creation if it is ours."""
    labels: Labels = (lease.tenant, lease.format, lease.model, lease.provider, lease.upstream)
    rows, ours = [], lease.owner == "warmlane"
    if ours and not lease.booked_hours:
        made = Outcome(
            started_at=lease.created_at, result="ok", usage=Usage(lease.tokens, 0, lease.tokens, 0)
        )
        rows.append(creation := own_row(lease.id, 1, "cache_object", labels, made, None))
        creation.computed_nano_usd = to_nano(lease.creation_usd)
    for hour in range(lease.booked_hours, max(1, ceil(round((until - lease.created_at) / 3600, 6)))):
        start = lease.created_at + 3600 * hour
        stay = Outcome(started_at=start, result="ok", duration_s=max(0, min(3600, until - start)))
        rows.append(rent := own_row(lease.id, 2 + hour, "rent", labels, stay, None))
        rent.computed_nano_usd = to_nano(lease.usd_per_hour and lease.usd_per_hour * stay.duration_s / 3600)
        if not ours:
            rent.unaided_nano_usd = rent.computed_nano_usd
    return rows


def note_miss(attempt: Attempt, miss: Miss) -> None:
    attempt.cause, attempt.change, attempt.ancestor_id = miss.cause, miss.change, miss.ancestor_id
    attempt.location, attempt.char_offset = miss.location, miss.offset
    attempt.lost_tokens, attempt.lost_nano_usd = miss.lost_tokens, to_nano(miss.lost_usd)
    attempt.remedy, attempt.remedy_nano_usd = miss.remedy, to_nano(miss.remedy_usd)
