"""vLLM workers that compute nothing: they sleep as a model would, and emit one fixed token.

The server, scheduler, prefix cache, metrics and events around them are vLLM's own. This file runs in
vLLM's environment and uses its internals. A reply never ends by itself, so requests need a token limit.
"""

import time
from typing import NamedTuple

import torch
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.kv_cache_interface import AttentionSpec
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.worker.worker_base import CompilationTimes, WorkerBase

TOKEN = 260  # " the"


class Span(NamedTuple):
    """The positions of one request that a step computes."""

    start: int
    end: int
    prompt_tokens: int


class PlainWorker(WorkerBase):
    """Quick, and the same for every token."""

    def step_s(self, spans):
        return 0.005 + 0.0001 * sum(span.end - span.start for span in spans)

    def execute_model(self, step):
        for request_id in step.finished_req_ids:
            self.prompt_tokens.pop(request_id, None)
        known = step.scheduled_cached_reqs
        computed = dict(zip(known.req_ids, known.num_computed_tokens, strict=True))
        for request in step.scheduled_new_reqs:
            computed[request.req_id] = request.num_computed_tokens
            self.prompt_tokens[request.req_id] = len(request.prefill_token_ids)
        spans = [
            Span(computed[request_id], computed[request_id] + tokens, self.prompt_tokens[request_id])
            for request_id, tokens in step.num_scheduled_tokens.items()
        ]
        self.output = ModelRunnerOutput(
            req_ids=list(step.num_scheduled_tokens),
            sampled_token_ids=[[TOKEN] if span.end >= span.prompt_tokens else [] for span in spans],
        )
        if not spans:
            return self.output
        time.sleep(self.step_s(spans))
        return None  # which makes vLLM call sample_tokens

    def sample_tokens(self, _grammar):
        return self.output

    def init_device(self):
        self.prompt_tokens, self.output = {}, None

    def get_kv_cache_layer_configs(self):
        block_size = self.cache_config.block_size
        spec = AttentionSpec(block_size=block_size, num_kv_heads=1, head_size=64, dtype=torch.float16)
        return {"layers.0.attn": FullAttentionManager.layer_config(spec)}

    def get_supported_kv_cache_layouts(self):
        return ["LBHNC"]

    def get_supported_tasks(self):
        return ("generate",)

    def determine_available_memory(self):
        return 1 << 30

    def compile_or_warm_up_model(self):
        return CompilationTimes(0.0, 0.0)

    def _nothing(self, *_args, **_options):
        return None

    load_model = initialize_from_config = reset_encoder_cache = take_draft_token_ids = _nothing


class FleetWorker(PlainWorker):
    """Roughly a 32B model on two H100s, shrunk as benchmarks/fleet/settings.py shrinks its traffic."""

    PROMPT_SCALE = 32
    TIME_SCALE = 16
    PREFILL_TOKENS_PER_S = 18_000
    HALF_SPEED_POSITION = 32_768
    DECODE_STEP_S = 0.011  # 12 ms, less the scheduler's own time
    DECODE_CONTEXT_TOKEN_S = 24e-9

    def step_s(self, spans):
        prefill_s, contexts = 0.0, []
        for span in spans:
            start, end = span.start * self.PROMPT_SCALE, span.end * self.PROMPT_SCALE
            if span.start >= span.prompt_tokens:
                contexts.append(start)
            else:
                slowdown = 1 + (start + end) / 2 / self.HALF_SPEED_POSITION
                prefill_s += (end - start) * slowdown / self.PREFILL_TOKENS_PER_S
        # Outputs shrink as much as time does, so a decoding step keeps its full length.
        decode_s = self.DECODE_STEP_S + self.DECODE_CONTEXT_TOKEN_S * sum(contexts) if contexts else 0
        return prefill_s / self.TIME_SCALE + decode_s
