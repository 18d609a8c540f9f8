"""The whole examination."""

import asyncio

from aiohttp import ClientSession
from msgspec.structs import replace

from warmlane.audit.client import TIMEOUT_S
from warmlane.audit.run import Options, prefix_tokens
from warmlane.catalog import Catalog
from warmlane.config import Config
from warmlane.core.errors import InputError
from warmlane.doctor import access, cache, engine, setup
from warmlane.doctor.checks import Check, Diagnosis, Examined
from warmlane.doctor.evidence import Evidence
from warmlane.doctor.patient import Patient
from warmlane.doctor.probing import ENGINE_TOKENS, Prober
from warmlane.engines.pages import Pages
from warmlane.engines.status import READERS, EngineStatus, read_status
from warmlane.gateway.headers import own_credentials
from warmlane.gateway.routes import Routes
from warmlane.net.client import open_session

PAID_PAIRS = 2


async def diagnose(config: Config, *, model: str | None = None, probe: bool = False) -> Diagnosis:
    """`probe` allows requests that may cost money."""
    patients = _patients(config, model)
    async with open_session(TIMEOUT_S) as session:
        upstreams = await asyncio.gather(*(Visit(session, each, probe).examine() for each in patients))
    mistakes = list(setup.mistakes(config, patients))
    checks = mistakes + [check for upstream in upstreams for check in upstream.checks]
    return Diagnosis(ok=all(check.status != "fail" for check in checks), setup=mistakes, upstreams=upstreams)


def _patients(config: Config, model: str | None) -> list[Patient]:
    if not config.upstreams:
        raise InputError("there is nothing to check; give --upstream PROVIDER=URL, or --config FILE")
    # A missing key stops the gateway. Here it is one finding, and the other checks go on.
    problems = {
        name: setup.key_problem(each.api_key_env, "api_key_env") for name, each in config.upstreams.items()
    }
    loadable = {
        name: replace(each, api_key_env=None) if problems[name] else each
        for name, each in config.upstreams.items()
    }
    routes = Routes(replace(config, upstreams=loadable), Catalog(config.providers))
    return [Patient.of(each, config, routes, model, problems[each.group]) for each in routes.upstreams]


class Visit:
    def __init__(self, session: ClientSession, patient: Patient, may_spend: bool) -> None:
        self._session, self._patient, self._may_spend = session, patient, may_spend
        upstream = patient.upstream
        self._provider = upstream.provider
        root, headers = patient.url.removesuffix("/v1"), own_credentials(upstream, "chat")
        self._pages = Pages(session, root, headers, upstream.proxy, access.TIMEOUT_S)

    async def examine(self) -> Examined:
        patient, provider = self._patient, self._provider
        listing = await access.list_models(self._session, patient)
        reach = access.reachability(patient, listing)
        found = Examined(name=patient.upstream.name, provider=provider.name, url=patient.url, checks=[reach])
        if reach.status == "fail":
            if patient.key_problem:
                found.checks.append(access.credentials(patient, refused=False, accepted=False))
            return found
        # A paid host's list is no menu to pick from at the user's expense.
        free = [name for name in listing.models if self._is_free(name)]
        found.model = next(iter((*patient.models, *free)), None)
        found.checks += await self._through_requests(found, listing)
        found.checks += access.unlisted(patient, listing)
        if provider.name in READERS:
            status = await self._status()
            found.checks += [engine.capacity(provider.name, status), engine.load(provider.name, status)]
            found.checks.append(await engine.interleaving(provider.name, self._pages, status))
        if not provider.self_hosted:
            found.checks.append(setup.prices(patient))
        return found

    async def _through_requests(self, found: Examined, listing: access.Listing) -> list[Check]:
        patient, model = self._patient, found.model or ""
        subject, evidence = patient.subject(model), Evidence()
        refused = listing.status in access.REFUSALS
        excuse = self._why_not_probe(model, locked_out=refused or bool(patient.key_problem))
        if not excuse:
            paid_sizes = [prefix_tokens(subject, Options())] * PAID_PAIRS
            sizes = ENGINE_TOKENS if self._provider.self_hosted else paid_sizes
            evidence = await Prober(self._session, subject, self._computed_tokens).run(sizes)
            found.probes = evidence.requests
            if not evidence.pairs and evidence.failure and evidence.failure.status in access.REFUSALS:
                refused, excuse = True, self._why_not_probe(model, locked_out=True)
        accepted = bool(evidence.pairs) or await self._opened_by_key(listing)
        return [
            access.credentials(patient, refused=refused, accepted=accepted),
            excuse or cache.caching(patient, evidence, model),
            cache.reporting(patient, evidence),
            cache.isolation(patient, evidence, self._provider.endpoint(subject.style.format).salt_field),
        ]

    def _why_not_probe(self, model: str, *, locked_out: bool) -> Check | None:
        if locked_out:
            return Check("caching", "skip", "A probe needs a key that it accepts.")
        if not (self._may_spend or self._is_free(model)):
            return Check("caching", "skip", "Probes may cost money here.", "Allow a few with --probe.")
        if not model:
            return Check("caching", "skip", "A probe needs a model.", "Name one with --model.")
        return None

    def _is_free(self, model: str) -> bool:
        """Ollama relays its cloud models to a paid service."""
        return self._provider.self_hosted and not (
            self._provider.name == "ollama" and model.endswith("cloud")
        )

    async def _opened_by_key(self, listing: access.Listing) -> bool:
        """Some hosts list their models to anyone."""
        if listing.status != 200 or not self._patient.upstream.key:
            return False
        keyless = await access.list_models(self._session, self._patient, with_key=False)
        return keyless.status in access.REFUSALS

    async def _status(self) -> EngineStatus | None:
        pages = self._pages
        return await read_status(
            pages.session, self._provider.name, pages.root_url, headers=pages.headers, proxy=pages.proxy
        )

    async def _computed_tokens(self) -> int | None:
        status = await self._status()
        return status.computed_tokens if status else None
