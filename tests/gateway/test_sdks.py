"""The official SDKs, with nothing changed but the base URL."""

import base64

import anthropic
import openai
import pytest
from google import genai
from google.genai import types

from tests.support.gateway import pool, words
from warmlane.sim import Host, presets

SYSTEM = words(5000)
BYTES = bytes(range(256)) * 40
DATA = base64.b64encode(BYTES).decode()
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}


@pytest.fixture
def through(gateway, serve):
    async def start(provider, host):
        host.api_key = "key"
        [url] = await serve(host)
        return await gateway(f'[providers.{provider}]\nurl = "{url}"')

    return start


async def assert_ledger_agrees(client, host):
    rows = await client.rows()
    calls = [call for call in host.calls if call.usage.input]
    assert [(row["input_tokens"], row["cache_read_tokens"], row["output_tokens"]) for row in rows] == [
        (call.usage.input, call.usage.read, call.usage.output) for call in calls
    ]
    assert rows[-1]["cache_read_tokens"] > 4000
    assert sum(row["computed_nano_usd"] for row in rows) / 1e9 == pytest.approx(host.totals().cost_usd)


async def test_openai(through):
    host = presets.openai_old("gpt-5")
    client = await through("openai", host)
    sdk = openai.AsyncOpenAI(base_url=client.url + "/openai/v1", api_key="key", max_retries=0)
    parts = [
        {"type": "text", "text": "What is this?"},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{DATA}"}},
        {"type": "input_audio", "input_audio": {"data": DATA, "format": "wav"}},
        {"type": "file", "file": {"filename": "a.pdf", "file_data": f"data:application/pdf;base64,{DATA}"}},
    ]
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": parts}]
    common = {
        "model": "gpt-5",
        "tools": [{"type": "function", "function": {"name": "f", "parameters": SCHEMA}}],
    }
    call = (
        (await sdk.chat.completions.create(messages=messages, tool_choice="required", **common))
        .choices[0]
        .message
    )
    messages += [call, {"role": "tool", "tool_call_id": call.tool_calls[0].id, "content": "sunny"}]
    chunks = [
        chunk async for chunk in await sdk.chat.completions.create(messages=messages, stream=True, **common)
    ]
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == host.reply

    assert (await sdk.completions.create(model="gpt-5", prompt=SYSTEM)).choices[0].text == host.reply
    pieces = [
        each.choices[0].text
        async for each in await sdk.completions.create(model="gpt-5", prompt=SYSTEM, stream=True)
    ]
    assert "".join(pieces) == host.reply

    first = await sdk.responses.create(model="gpt-5", input=SYSTEM)
    async with sdk.responses.stream(model="gpt-5", input="And?", previous_response_id=first.id) as events:
        assert (await events.get_final_response()).output_text == host.reply
    assert [model.id async for model in sdk.models.list()] == ["gpt-5"]
    await assert_ledger_agrees(client, host)


async def test_anthropic(through):
    host = presets.anthropic()
    client = await through("anthropic", host)
    sdk = anthropic.AsyncAnthropic(base_url=client.url + "/anthropic", api_key="key", max_retries=0)
    blocks = [
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": DATA}},
        {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": DATA}},
        {"type": "text", "text": "What is this?", "cache_control": {"type": "ephemeral"}},
    ]
    messages = [{"role": "user", "content": blocks}]
    common = {
        "model": "claude-sonnet-4-6",
        "system": SYSTEM,
        "tools": [{"name": "f", "input_schema": SCHEMA}],
    }
    host.calls_tools = True
    first = await sdk.messages.create(messages=messages, max_tokens=100, **common)
    result = {"type": "tool_result", "tool_use_id": first.content[-1].id, "content": "sunny"}
    messages += [{"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}]
    async with sdk.messages.stream(messages=messages, max_tokens=100, **common) as events:
        assert await events.get_final_text() == host.reply
    assert (await sdk.messages.count_tokens(messages=messages, **common)).input_tokens > 5000
    await assert_ledger_agrees(client, host)


async def test_google_genai(through):
    host = presets.gemini()
    client = await through("gemini", host)
    sdk = genai.Client(api_key="key", http_options={"base_url": client.url + "/gemini"}).aio
    kinds = ("image/png", "audio/wav", "video/mp4", "application/pdf")
    contents = [*(types.Part.from_bytes(data=BYTES, mime_type=kind) for kind in kinds), "What is this?"]
    tool = {"function_declarations": [{"name": "f", "parameters_json_schema": SCHEMA}]}
    common = {
        "model": "gemini-2.5-flash",
        "contents": contents,
        "config": {"system_instruction": SYSTEM, "tools": [tool]},
    }
    assert (await sdk.models.generate_content(**common)).text == host.reply
    assert (
        "".join([each.text or "" async for each in await sdk.models.generate_content_stream(**common)])
        == host.reply
    )
    await sdk.aclose()
    await assert_ledger_agrees(client, host)


async def test_each_sdk_understands_our_errors(gateway, serve):
    client = await gateway(
        pool("openai-compatible", await serve(Host()), '[models.m]\ntargets = ["openai-compatible"]')
    )
    ask = {"model": "other", "messages": [{"role": "user", "content": "hi"}]}
    with pytest.raises(openai.NotFoundError, match="not configured"):
        await openai.AsyncOpenAI(base_url=client.url + "/v1", api_key="k").chat.completions.create(**ask)
    with pytest.raises(anthropic.NotFoundError, match="not configured"):
        await anthropic.AsyncAnthropic(base_url=client.url, api_key="k").messages.create(max_tokens=1, **ask)
    async with genai.Client(api_key="k", http_options={"base_url": client.url}).aio as gemini:
        with pytest.raises(genai.errors.ClientError, match="not configured"):
            await gemini.models.generate_content(model="other", contents="hi")
        assert [model.name async for model in await gemini.models.list()] == ["models/m"]
