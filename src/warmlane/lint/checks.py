import json
from collections.abc import Iterator, Mapping
from typing import Any

from warmlane.catalog import Catalog
from warmlane.catalog.makers import maker_of
from warmlane.core.contract import Contract
from warmlane.core.errors import InputError
from warmlane.core.fixes import fix_for
from warmlane.core.miss import Change
from warmlane.core.prompt import shared_depth
from warmlane.explain.explainer import attribution_breaks, is_split
from warmlane.lint.finding import Finding
from warmlane.lint.one_body import Fault, faults_in
from warmlane.wire import diff
from warmlane.wire.document import TOO_DEEP, Document, TooComplexError
from warmlane.wire.endpoints import wire_of
from warmlane.wire.format import Request

Body = Mapping[str, Any] | str | bytes

RECENT = 64  # earlier bodies among which an ancestor is looked for


def lint(
    *bodies: Body, provider: str | None = None, model: str | None = None, catalog: Catalog | None = None
) -> list[Finding]:
    """Check each body, and each against the earlier one that it is most like.

    The host's rules are those of `provider`; by default, of the model's maker.
    `model` is for bodies that name none, as Gemini's do not. Raises InputError for what is no request.
    """
    catalog, findings, earlier = catalog or Catalog(), dict[object, Finding](), list[Request]()
    for index, body in enumerate(bodies):
        request = read(body, model)
        prompt = request.prompt
        contract = catalog.provider(provider or maker_of(prompt.model, prompt.format)).contract(
            prompt.model, prompt.format
        )
        for change, fix in _faults(earlier, request, contract):
            finding = Finding(
                request=index,
                cause=change.cause,
                change=change.kind,
                location=change.location or "$",
                offset=change.offset,
                fix=fix,
            )
            findings.setdefault((finding.cause, finding.change, finding.location), finding)
        earlier = [*earlier[1 - RECENT :], request]
    return list(findings.values())


def read(body: Body, model: str | None = None) -> Request:
    text = json.dumps(dict(body)) if isinstance(body, Mapping) else body
    data = text.encode(errors="backslashreplace") if isinstance(text, str) else text
    document = Document(data)
    if (wire := wire_of(document)) is None:
        raise InputError("This is no request body: it has no `messages`, `input`, `contents` or `prompt`.")
    request = wire.read(data, None if document.get("model") else model)
    if not request.history.pieces:
        raise InputError(f"The request's `{request.history.name}` is empty.")
    return request


def _faults(earlier: list[Request], request: Request, contract: Contract) -> list[Fault]:
    try:
        broken = [
            (each, fix_for(each.cause, each.kind) or "") for each in _breaks(earlier, request, contract)
        ]
        return [*broken, *faults_in(request, contract)]
    except RecursionError:
        raise TooComplexError(TOO_DEEP) from None


def _breaks(earlier: list[Request], request: Request, contract: Contract) -> Iterator[Change]:
    prompt = request.prompt
    kin = [each for each in reversed(earlier) if each.prompt.format == prompt.format]
    if not kin:
        return
    old = max(kin, key=lambda each: shared_depth(each.prompt.digests, prompt.digests))
    intact = shared_depth(old.prompt.digests, prompt.digests)
    if is_split(old.prompt, prompt, contract, self_hosted=False):
        yield diff.setting_change(old, request, old.prompt.model)
    if attribution_breaks(old.prompt, prompt):
        yield diff.attribution_change(request)
    if intact in (old.prompt.depth, prompt.depth):
        return
    # Another question in the same place breaks nothing. A turn that was answered and then changed does.
    last = len(old.pieces) - 1
    went_on = len(request.pieces) > len(old.pieces) and request.pieces[last].role == old.pieces[last].role
    realigns = (
        old.prompt.digests[-8:] == prompt.digests[-8:]
        and old.pieces[last].digests != request.pieces[-1].digests
    )
    opens = len(request.pieces) <= last and prompt.opening == prompt.depth
    later = prompt.digests[prompt.opening * 8 :][:8]
    is_new_conversation = intact >= prompt.head and (
        opens
        or (
            intact < prompt.opening
            and later
            and later not in old.prompt.digests
            and len(request.pieces) == last + 1
        )
    )
    if (diff.place_of(old, intact)[0] < last and not is_new_conversation) or went_on or realigns:
        yield diff.change_at(old, request, intact)
