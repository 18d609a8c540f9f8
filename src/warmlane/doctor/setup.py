"""Mistakes that show in the configuration alone."""

import time
from collections.abc import Iterator, Sequence

from warmlane.config import Config, key_in
from warmlane.core.errors import InputError
from warmlane.doctor.checks import Check
from warmlane.doctor.patient import Patient
from warmlane.gateway.guard import Guard


def key_problem(variable: str | None, option: str) -> str | None:
    try:
        if variable:
            key_in(variable, option)
    except InputError as error:
        return str(error)
    return None


def mistakes(config: Config, patients: Sequence[Patient]) -> Iterator[Check]:
    for problem, fix in _obstacles(config).items():
        yield Check("start_up", "fail", f"The gateway will not start: {problem}.", fix)
    for patient in {patient.table: patient for patient in patients}.values():
        if not patient.routed:
            fix = f'Add "{patient.upstream.group}" to the targets of a model, or remove it.'
            yield Check("routes", "warn", f"No model has {patient.table} as a target.", fix)
        elif not (patient.upstream.key or patient.key_problem or patient.gets_client_keys):
            yield _unforwarded(patient)


def _obstacles(config: Config) -> dict[str, str]:
    """Every key that is unset, and the first thing that the gateway itself would refuse. Each has its fix."""
    tenants = {f"tenants.{name}.key_env": tenant.key_env for name, tenant in config.tenants.items()}
    options = tenants | {"server.admin_key_env": config.server.admin_key_env}
    problems = (key_problem(variable, option) for option, variable in options.items())
    fixes = dict.fromkeys(filter(None, problems), "Export the key.")
    try:
        Guard(config)
    except InputError as error:
        fixes.setdefault(str(error), "Correct [server] or [tenants].")
    return fixes


def _unforwarded(patient: Patient) -> Check:
    detail = (
        f"{patient.table} has no key, and gets no client's: its pool mixes hosts, or has keys of its own."
    )
    if patient.upstream.provider.self_hosted:  # most need none, and `credentials` finds those that do
        return Check("forwarding", "note", detail)
    fix = f"Set api_key_env in {patient.table}, or give it a model of its own."
    return Check("forwarding", "warn", detail, fix)


def prices(patient: Patient) -> Check:
    name, upstream, now = "prices", patient.upstream, time.time()
    if upstream.provider.router:
        return Check(name, "skip", "The gateway asks a router for its hosts' prices while it runs.")
    unknown = [
        model
        for model in patient.models or ("",)
        if not upstream.prices.rates(model, patient.subject(model).style.format, 1, now)
    ]
    if not unknown:
        return Check(name, "ok", "Its prices are known.")
    if not patient.models and (upstream.provider.price_source or upstream.provider.prices):
        return Check(name, "skip", "Its prices depend on the model.", "Name one with --model.")
    detail = f"No price is known for {', '.join(unknown) or 'its models'}, so its costs cannot be compared."
    fix = f"Add prices = {{ input = ..., cache_read = ..., output = ... }} to {patient.table}."
    return Check(name, "warn", detail, fix)
