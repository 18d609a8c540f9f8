"""Whether an upstream answers, and takes our key. Listing its models shows both, and is free."""

import asyncio
from dataclasses import dataclass

from aiohttp import ClientSession

from warmlane.audit.client import HEADERS
from warmlane.doctor.checks import Check
from warmlane.doctor.patient import Patient
from warmlane.engines.pages import MAX_BYTES, Page
from warmlane.net.client import CAUSES, NETWORK_ERRORS, cause_of
from warmlane.wire import probes
from warmlane.wire.values import at

TIMEOUT_S = 20
REFUSALS = (401, 403)


@dataclass(frozen=True)
class Listing:
    status: int = 0
    models: tuple[str, ...] = ()
    cause: str | None = None  # why there was no reply


async def list_models(session: ClientSession, patient: Patient, *, with_key: bool = True) -> Listing:
    subject, body = patient.subject(), b""
    headers = HEADERS | probes.headers(subject.style) | subject.credentials(subject.key if with_key else None)
    url, proxy = subject.url("/models"), patient.upstream.proxy
    try:
        async with (
            asyncio.timeout(TIMEOUT_S),
            session.get(url, headers=headers, proxy=proxy, allow_redirects=False) as reply,
        ):
            while len(body) < MAX_BYTES and (chunk := await reply.content.readany()):
                body += chunk
    except NETWORK_ERRORS as error:
        return Listing(cause=CAUSES[cause_of(error)])
    if reply.status == 400 and b"api key" in body.lower():  # Gemini's and xAI's answer to a bad one
        return Listing(401)
    listed = at(Page(body).json(), "data")
    names = [at(each, "id") for each in listed] if isinstance(listed, list) else []
    return Listing(reply.status, tuple(name for name in names if isinstance(name, str)))


def reachability(patient: Patient, listing: Listing) -> Check:
    status = listing.status
    if listing.cause:
        problem, fix = f"It {listing.cause}.", f"Start the server, or correct the URL of {patient.table}."
    elif 300 <= status < 400:
        problem = f"It redirects ({status}), and the gateway follows no redirect."
        fix = f"Give the final URL in {patient.table}."
    elif status >= 500 and status != 501:
        problem, fix = f"It answers {status}.", "Wait until its model has loaded, or read its log."
    elif status == 404 and patient.upstream.provider.self_hosted:
        problem = "It has no model list at this URL."
        fix = f"Give the server's root, with or without /v1, in {patient.table}."
    else:
        return Check("reachability", "ok", "It answers.")
    return Check("reachability", "fail", problem, fix)


def credentials(patient: Patient, *, refused: bool, accepted: bool) -> Check:
    name, has_key = "credentials", bool(patient.upstream.key)
    set_key = f"Set api_key_env in {patient.table} to a variable that holds a valid key."
    if patient.key_problem:
        return Check(name, "fail", f"Its key cannot be loaded: {patient.key_problem}.", set_key)
    if refused and has_key:
        return Check(name, "fail", "It refuses the configured key.", set_key)
    if refused and patient.gets_client_keys:
        detail = "It needs a key. Clients' own keys are passed on, but the doctor has none to try."
        return Check(name, "note", detail, set_key)
    if refused:
        return Check(name, "fail", "It needs a key, has none, and is not sent clients' keys.", set_key)
    if accepted:
        return Check(name, "ok", "It accepts the configured key." if has_key else "It needs no key.")
    return Check(name, "skip", "Its model list does not show whether a request would be let in.")


def unlisted(patient: Patient, listing: Listing) -> list[Check]:
    """Only for engines: paid hosts page their lists, and serve aliases that are on none."""
    served = {name.removesuffix(":latest") for name in listing.models} | set(listing.models)
    missing = [name for name in patient.models if name not in served]
    if not (patient.upstream.provider.self_hosted and served and missing):
        return []
    detail = f"It does not list {', '.join(missing)}. It lists {', '.join(listing.models[:5])}."
    fix = f'Give its own name in the target: {{ upstream = "{patient.upstream.group}", model = "NAME" }}.'
    return [Check("models", "warn", detail, fix)]
