"""The checks that rest on probes: caching, hit reporting and isolation."""

from warmlane.doctor.checks import Check, Status
from warmlane.doctor.evidence import Evidence
from warmlane.doctor.patient import Patient
from warmlane.doctor.remedies import remedies_for


def caching(patient: Patient, evidence: Evidence, model: str) -> Check:
    name, provider = "caching", patient.upstream.provider
    audit = f"Measure it: warmlane audit {patient.url} --provider {provider.name} --model {model}"
    remedy = remedies_for(provider.name).caching
    if evidence.failure and not evidence.pairs:
        fix = "Name a chat model that it serves with --model, or read its log."
        return Check(name, "fail", f"To a probe, it {evidence.failure.what}.", fix)
    cold, warm = evidence.pairs[-1].cold, evidence.pairs[-1].warm
    match evidence.basis:
        case "count":
            return Check(name, "ok", f"A repeat read {warm.read_tokens:,} of {warm.tokens:,} tokens.")
        case "counter":
            detail = f"By its metrics, a repeat computed {warm.computed_tokens:,} of {warm.tokens:,} tokens."
            return Check(name, "ok", detail)
        case "latency":
            return Check(name, "ok", f"A repeat took {warm.ttft_s:.2f} s, against {cold.ttft_s:.2f} s cold.")
    if remedy and evidence.pairs[-1].missed:
        fix = f"{remedy} If a balancer stands before several replicas, list each replica's own URL."
        return Check(name, "fail", f"None of {len(evidence.pairs)} repeated prompts hit.", fix)
    detail = f"No hit showed in {len(evidence.pairs)} repeats, which is too few to rule a cache out."
    return Check(name, "warn", detail, f"{remedy} {audit}" if remedy else audit)


def reporting(patient: Patient, evidence: Evidence) -> Check:
    name, remedy = "hit_reporting", remedies_for(patient.upstream.provider.name).reporting
    if evidence.basis == "count":
        return Check(name, "ok", "Replies count their cached tokens.")
    if evidence.basis is None:
        return Check(
            name, "skip", "No hit was seen, so there was none to report.", remedy if evidence.pairs else None
        )
    detail = "Replies do not count their cached tokens, so savings and evictions go unseen."
    if remedy:
        return Check(name, "fail", detail, remedy)
    return Check(name, "warn", f"{detail} No setting is known to change that.")


def isolation(patient: Patient, evidence: Evidence, field: str | None) -> Check:
    name, provider = "isolation", patient.upstream.provider
    if field and not evidence.salt_refused:
        if evidence.isolates:
            return Check(name, "ok", f"A prompt cached under one {field} missed under another.")
        if evidence.isolates is None:
            return Check(name, "skip", f"Tenants are kept apart by {field}, which was not put to the test.")
    own = "server" if provider.self_hosted else "account at the host"
    fix = f"Give each tenant its own {own}, and confine it with upstreams = [...] in [tenants.NAME]."
    if field:
        problem = f"it {'refuses' if evidence.salt_refused else 'ignores'} {field}"
        fix = f"Upgrade it, and see that no proxy before it drops {field}. Or: {fix}"
    else:
        problem = "it takes no cache salt"
    shares = provider.self_hosted or patient.upstream.key  # otherwise each client brings its own account
    exposed = patient.tenants > 1 and shares
    status: Status = "note"
    if exposed or (patient.tenants and evidence.salt_refused):
        status = "fail"
    elif field:
        status = "warn"
    who = f"{patient.tenants} tenants share its cache, and" if exposed else "Callers who share its cache"
    detail = f"It cannot isolate tenants: {problem}. {who} can tell from hits what the others have sent."
    return Check(name, status, detail, None if status == "note" else fix)
