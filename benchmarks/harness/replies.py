"""What the mock upstreams answer in each wire format, whole and as server-sent events."""

from dataclasses import dataclass
from itertools import count

import msgspec

CHUNKS = 200
CHUNK_TEXT = " lorem"
# The pieces differ, because LiteLLM aborts a stream that repeats one chunk.
PIECES = [f"{CHUNK_TEXT}{number % 10}" for number in range(CHUNKS - 1)]
TEXT = "".join(PIECES)
OUTPUT_TOKENS = CHUNKS
CREATED = 1_800_000_000


@dataclass(frozen=True)
class Reply:
    id: str
    model: str
    signature: str  # the last words: which prompt this answers, and which upstream did
    input_tokens: int
    cached_tokens: int
    with_usage: bool

    @property
    def text(self):
        return TEXT + self.signature

    @property
    def pieces(self):
        return [*PIECES, self.signature]


def data(payload):
    return b"data: %s\n\n" % msgspec.json.encode(payload)


def event(kind, **payload):
    return b"event: %s\n%s" % (kind.encode(), data({"type": kind, **payload}))


class Chat:
    whole_kind, chunk_kind = "chat.completion", "chat.completion.chunk"

    def choice(self, field, text):
        return {field: {"role": "assistant", "content": text} if field == "message" else {"content": text}}

    def envelope(self, reply, kind, choice, finish_reason=None):
        choices = [{"index": 0, **choice, "logprobs": None, "finish_reason": finish_reason}] if choice else []
        return {
            "id": f"chatcmpl-{reply.id}",
            "object": kind,
            "created": CREATED,
            "model": reply.model,
            "choices": choices,
        }

    def usage(self, reply):
        return {
            "prompt_tokens": reply.input_tokens,
            "completion_tokens": OUTPUT_TOKENS,
            "total_tokens": reply.input_tokens + OUTPUT_TOKENS,
            "prompt_tokens_details": {"cached_tokens": reply.cached_tokens},
        }

    def whole(self, reply):
        choice = self.choice("message", reply.text)
        return self.envelope(reply, self.whole_kind, choice, "stop") | {"usage": self.usage(reply)}

    def stream(self, reply):
        # Once usage is asked for, OpenAI puts a null one in every chunk.
        null_usage = {"usage": None} if reply.with_usage else {}
        for piece in reply.pieces:
            choice, finish_reason = self.choice("delta", piece), "stop" if piece == reply.signature else None
            yield data(self.envelope(reply, self.chunk_kind, choice, finish_reason) | null_usage)
        if reply.with_usage:
            yield data(self.envelope(reply, self.chunk_kind, None) | {"usage": self.usage(reply)})
        yield b"data: [DONE]\n\n"


class Completions(Chat):
    whole_kind = chunk_kind = "text_completion"

    def choice(self, field, text):
        return {"text": text}


class Responses:
    def whole(self, reply):
        part = {"type": "output_text", "text": reply.text, "annotations": []}
        item = {"type": "message", "id": f"msg_{reply.id}", "role": "assistant", "status": "completed"}
        return {
            "id": f"resp_{reply.id}",
            "object": "response",
            "created_at": CREATED,
            "model": reply.model,
            "status": "completed",
            "output": [item | {"content": [part]}],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": reply.input_tokens,
                "input_tokens_details": {"cached_tokens": reply.cached_tokens},
                "output_tokens": OUTPUT_TOKENS,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": reply.input_tokens + OUTPUT_TOKENS,
            },
        }

    def stream(self, reply):
        response, numbers = self.whole(reply), count()
        item = response["output"][0]
        place = {"item_id": item["id"], "output_index": 0, "content_index": 0}

        def numbered(kind, **payload):
            return event(f"response.{kind}", sequence_number=next(numbers), **payload)

        yield numbered("created", response=response | {"status": "in_progress", "output": [], "usage": None})
        yield numbered(
            "output_item.added", output_index=0, item=item | {"status": "in_progress", "content": []}
        )
        for piece in reply.pieces:
            yield numbered("output_text.delta", **place, delta=piece, logprobs=[])
        yield numbered("output_item.done", output_index=0, item=item)
        yield numbered("completed", response=response)


class Messages:
    def whole(self, reply):
        return {
            "id": f"msg_{reply.id}",
            "type": "message",
            "role": "assistant",
            "model": reply.model,
            "content": [{"type": "text", "text": reply.text}],
            "stop_reason": "end_turn",
            "stop_sequence": None,
            "usage": {
                "input_tokens": 1,
                "cache_read_input_tokens": reply.cached_tokens,
                "cache_creation_input_tokens": reply.input_tokens - reply.cached_tokens - 1,
                "output_tokens": OUTPUT_TOKENS,
            },
        }

    def stream(self, reply):
        message = self.whole(reply)
        usage = message["usage"]
        opening = {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
        yield event("message_start", message=message | opening)
        yield event("content_block_start", index=0, content_block={"type": "text", "text": ""})
        for piece in reply.pieces:
            yield event("content_block_delta", index=0, delta={"type": "text_delta", "text": piece})
        yield event("content_block_stop", index=0)
        yield event("message_delta", delta={"stop_reason": "end_turn", "stop_sequence": None}, usage=usage)
        yield event("message_stop")


class Gemini:
    def envelope(self, reply, text, **ending):
        return {
            "candidates": [{"content": {"role": "model", "parts": [{"text": text}]}, "index": 0, **ending}],
            "usageMetadata": {
                "promptTokenCount": reply.input_tokens,
                "cachedContentTokenCount": reply.cached_tokens,
                "candidatesTokenCount": OUTPUT_TOKENS,
                "totalTokenCount": reply.input_tokens + OUTPUT_TOKENS,
            },
            "modelVersion": reply.model,
            "responseId": reply.id,
        }

    def whole(self, reply):
        return self.envelope(reply, reply.text, finishReason="STOP")

    def stream(self, reply):
        for piece in PIECES:
            yield data(self.envelope(reply, piece))
        yield data(self.envelope(reply, reply.signature, finishReason="STOP"))
