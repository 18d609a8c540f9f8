"""One inference call in any format: read it, run it, write the reply."""

import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from warmlane.sim.content import count
from warmlane.sim.errors import Json, Refused
from warmlane.sim.formats import gemini
from warmlane.sim.formats.ask import Answer, Ask, Format
from warmlane.sim.host import Host
from warmlane.sim.reply import Reply

_TOOL_CALL_TOKENS = 10


@contextmanager
def reading() -> Iterator[None]:
    """Readers take a body's shape on trust; a wrong one is the client's fault."""
    try:
        yield
    except KeyError as error:
        raise Refused(f"{error.args[0]}: Field required", param=str(error.args[0])) from error
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        raise Refused(f"The request body has a field of the wrong type or form: {error}") from error


def served_model(host: Host, model: str) -> str:
    if not (host.any_model or model in host.models or model in host.aliases):
        message = f"The model `{model}` does not exist or you do not have access to it."
        raise Refused(message, 404, code="model_not_found")
    return host.aliases.get(model, model)


def infer(ask: Ask, form: Format, extra: Json | None = None) -> Reply:
    host, call = ask.host, ask.call
    with reading():
        form.read(ask)
        ask.model = served_model(host, ask.model)
        answer, output = _say(ask)
        prompt = ask.prompt(form.echo(ask, answer) if host.keeps_output else ())
    result = host.run(prompt, call.at, output)
    call.usage, call.cost_usd = result.usage, result.cost_usd
    call.first_byte_s, call.replica = result.first_byte_s, result.replica

    answer.usage, answer.extra = result.usage, extra or {}
    answer.read, answer.written = host.reported(result.usage)
    if host.states_cost or ask.routed:
        answer.charge = {"cost": (cost := round(result.cost_usd, 12))}
        if ask.routed:
            answer.charge |= {"is_byok": False, "cost_details": {"upstream_inference_cost": cost}}

    failure = Refused("The server had an error while processing your request.", 502 if ask.routed else 500)
    error = failure.body("router" if ask.routed and form.errors == "openai" else form.errors)
    if not ask.stream:
        reply = Reply([msgspec.json.encode(form.whole(ask, answer))], error=msgspec.json.encode(error))
    elif form is gemini.GEMINI and call.query.get("alt") != "sse":
        reply = Reply([msgspec.json.encode(gemini.steps(ask, answer))], error=msgspec.json.encode([error]))
    else:
        reply = Reply([*form.events(ask, answer)], 200, "text/event-stream", error=form.error_event(error))
        reply.preamble = b"" if host.flavor == "vllm" else None
    reply.headers = ask.reply_headers | {"request-id": answer.id, "x-request-id": answer.id}
    reply.work = host, result
    return reply


def _say(ask: Ask) -> tuple[Answer, int]:
    """The answer, cut to the request's limit, and its length in tokens."""
    host = ask.host
    answer = Answer(secrets.token_hex(12), [])
    room = 1 << 30 if ask.limit is None else max(int(ask.limit), 0)
    if ask.thinks and room:
        answer.signature, answer.reasoning = host.sign(ask.account), min(host.reasoning_tokens, room)
        room -= answer.reasoning
    if ask.tool and room >= _TOOL_CALL_TOKENS:
        answer.tool = ask.tool
        return answer, answer.reasoning + _TOOL_CALL_TOKENS
    said = host.reply[: room * 4]
    answer.words, answer.truncated = re.findall(r"\s*\S+|\s+", said), said != host.reply
    return answer, answer.reasoning + count(said)
