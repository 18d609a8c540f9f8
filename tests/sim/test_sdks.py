"""The official SDKs parse every format. OpenAI's and Anthropic's check each reply against their schema."""

import io

import anthropic
import openai
import pytest
from google import genai
from google.genai import types

from tests.sim.client import block, user, words
from warmlane.sim import Host, presets

SAID = Host().reply
LONG = words(5000)
SCHEMA = {"type": "object", "properties": {}}


@pytest.fixture
async def gpt(start):
    client = await start(presets.openai_old(api_key="k"))
    options = {"max_retries": 0, "_strict_response_validation": True}
    async with openai.AsyncOpenAI(base_url=f"{client.url}/v1", api_key="k", **options) as sdk:
        yield sdk


@pytest.fixture
async def claude(start):
    client = await start(presets.anthropic(api_key="k"))
    options = {"max_retries": 0, "_strict_response_validation": True}
    async with anthropic.AsyncAnthropic(base_url=client.url, api_key="k", **options) as sdk:
        yield sdk


@pytest.fixture
async def google(start):
    client = await start(presets.gemini(api_key="k"))
    async with genai.Client(api_key="k", http_options={"base_url": client.url}).aio as sdk:
        yield sdk


async def test_chat(gpt):
    ask = {"model": "gpt-5", "messages": [user(LONG)]}
    cold = await gpt.chat.completions.create(**ask)
    assert (cold.choices[0].message.content, cold.usage.prompt_tokens) == (SAID, 5000)
    async with gpt.chat.completions.stream(**ask, stream_options={"include_usage": True}) as stream:
        warm = await stream.get_final_completion()
    assert (warm.choices[0].message.content, warm.usage.prompt_tokens_details.cached_tokens) == (SAID, 4992)


async def test_chat_tool_call(gpt):
    tools = [{"type": "function", "function": {"name": "look", "parameters": SCHEMA, "strict": True}}]
    ask = {"model": "gpt-5", "messages": [user("hi")], "tools": tools, "tool_choice": "required"}
    async with gpt.chat.completions.stream(**ask) as stream:
        streamed = await stream.get_final_completion()
    for reply in (streamed, await gpt.chat.completions.create(**ask)):
        assert reply.choices[0].message.tool_calls[0].function.name == "look"


async def test_legacy_completions(gpt):
    assert (await gpt.completions.create(model="m", prompt=LONG)).choices[0].text == SAID
    gpt._strict_response_validation = False  # the SDK's type forbids the null finish reason of real chunks
    stream = await gpt.completions.create(model="m", prompt=LONG, stream=True)
    assert "".join([chunk.choices[0].text async for chunk in stream]) == SAID


async def test_responses(gpt):
    first = await gpt.responses.create(model="gpt-5", input=LONG, reasoning={"effort": "low"})
    assert [item.type for item in first.output] == ["reasoning", "message"]
    ask = {
        "model": "gpt-5",
        "input": "more",
        "previous_response_id": first.id,
        "reasoning": {"effort": "low"},
    }
    async with gpt.responses.stream(**ask) as stream:
        second = await stream.get_final_response()
    assert second.output_text == SAID
    assert second.usage.input_tokens == first.usage.total_tokens + 1
    assert second.usage.input_tokens_details.cached_tokens == 4992
    assert (await gpt.responses.retrieve(first.id)).output_text == SAID
    assert (await gpt.responses.input_tokens.count(model="gpt-5", input=LONG)).input_tokens == 5000


async def test_responses_tool_call(gpt):
    tools = [{"type": "function", "name": "look", "parameters": SCHEMA, "strict": True}]
    async with gpt.responses.stream(model="m", input="hi", tools=tools, tool_choice="required") as stream:
        assert (await stream.get_final_response()).output[0].name == "look"


async def test_openai_files_and_models(gpt):
    assert [model.id async for model in gpt.models.list()] == ["gpt-5"]
    file = await gpt.files.create(file=("a.pdf", b"%PDF\r\n\xff\n"), purpose="user_data")
    assert (await gpt.files.content(file.id)).content == b"%PDF\r\n\xff\n"
    ask = {"model": "m", "input": [user({"type": "input_file", "file_id": file.id})]}
    assert (await gpt.responses.create(**ask)).usage.input_tokens == 3000
    await gpt.files.delete(file.id)
    with pytest.raises(openai.NotFoundError):
        await gpt.responses.create(**ask)


async def test_messages(claude):
    ask = {"model": "m", "system": [block(2000, ttl="1h")], "messages": [user("hi")]}
    ask["thinking"] = {"type": "adaptive"}
    async with claude.messages.stream(**ask, max_tokens=100) as stream:
        cold = await stream.get_final_message()
    assert (cold.content[1].text, cold.usage.cache_creation.ephemeral_1h_input_tokens) == (SAID, 2000)
    assert (await claude.messages.count_tokens(**ask)).input_tokens == 2001
    ask["messages"] += [{"role": "assistant", "content": cold.content}, user("more")]
    warm = await claude.messages.create(**ask, max_tokens=100)
    assert (warm.usage.cache_read_input_tokens, warm.usage.cache_creation_input_tokens) == (2000, 0)


async def test_messages_tool_call_files_and_models(claude):
    file = await claude.beta.files.upload(file=("a.pdf", b"%PDF", "application/pdf"))
    document = {"type": "document", "source": {"type": "file", "file_id": file.id}}
    tools = {"tools": [{"name": "look", "input_schema": SCHEMA}], "tool_choice": {"type": "any"}}
    async with claude.messages.stream(model="m", max_tokens=50, messages=[user(document)], **tools) as stream:
        assert (await stream.get_final_message()).content[0].name == "look"
    assert [model.id async for model in claude.models.list()] == ["claude-sonnet-4-6"]


async def test_claude_on_vertex(start):
    client = await start(presets.vertex_claude(api_key="token"))
    where = {"region": "us-east5", "project_id": "p", "base_url": f"{client.url}/v1"}
    ask = {"model": "claude-sonnet-4-6", "max_tokens": 50, "messages": [user(block(2000, ttl="5m"))]}
    async with anthropic.AsyncAnthropicVertex(access_token="token", **where) as sdk:
        assert (await sdk.messages.create(**ask)).usage.cache_creation_input_tokens == 2000
        async with sdk.messages.stream(**ask) as stream:
            assert (await stream.get_final_message()).usage.cache_read_input_tokens == 2000
    assert [call.path.rpartition(":")[2] for call in client.site.calls] == ["rawPredict", "streamRawPredict"]


async def test_gemini(google):
    ask = {"model": "gemini-2.5-flash", "config": {"thinking_config": {"thinking_budget": 100}}}
    cold = await google.models.generate_content(**ask, contents=LONG)
    assert (cold.text, cold.usage_metadata.cached_content_token_count) == (SAID, None)
    assert cold.candidates[0].content.parts[0].thought_signature
    history = [types.UserContent(LONG), cold.candidates[0].content, types.UserContent("more")]
    chunks = [chunk async for chunk in await google.models.generate_content_stream(**ask, contents=history)]
    assert "".join(chunk.text for chunk in chunks) == SAID
    assert chunks[-1].usage_metadata.cached_content_token_count == 4096
    assert (await google.models.count_tokens(model="gemini-2.5-flash", contents=LONG)).total_tokens == 5000
    assert [model.name async for model in await google.models.list()] == ["models/gemini-2.5-flash"]


async def test_gemini_files_tools_and_objects(google):
    model = "gemini-2.5-flash"
    video = await google.files.upload(file=io.BytesIO(b"frames"), config={"mime_type": "video/mp4"})
    tools = {
        "tools": [{"function_declarations": [{"name": "look"}]}],
        "tool_config": {"function_calling_config": {"mode": "ANY"}},
    }
    made = await google.caches.create(model=model, config={"contents": [video], "ttl": "60s", **tools})
    reply = await google.models.generate_content(
        model=model, contents="?", config={"cached_content": made.name}
    )
    assert reply.function_calls[0].name == "look"
    assert reply.usage_metadata.cached_content_token_count == made.usage_metadata.total_token_count > 8000
    assert (await google.caches.update(name=made.name, config={"ttl": "600s"})).expire_time > made.expire_time
    assert [each.name async for each in await google.caches.list()] == [made.name]
    await google.caches.delete(name=made.name)
    with pytest.raises(genai.errors.ClientError, match="PERMISSION_DENIED"):
        await google.caches.get(name=made.name)
