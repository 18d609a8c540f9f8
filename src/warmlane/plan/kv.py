"""The size of a model's KV cache. Block rounding and tensor-parallel copies are left out."""

from collections import Counter
from math import ceil
from pathlib import Path

from msgspec import Struct

from warmlane.core.errors import InputError
from warmlane.plan.inputs import MOST, memory_bytes
from warmlane.plan.layers import FULL, KNOWN, RECURRENT, SLIDING, layers, window
from warmlane.plan.model_config import ModelConfig, read_config

ELEMENT_BYTES = {
    **dict.fromkeys(("fp32", "f32", "float32"), 4),
    **dict.fromkeys(("bf16", "bfloat16", "fp16", "f16", "float16"), 2),
    **dict.fromkeys(("fp8", "fp8_e4m3", "fp8_e5m2", "int8"), 1),
    **dict.fromkeys(("fp4", "int4"), 0.5),
    # llama.cpp keeps a two-byte scale for each 32 elements.
    "q8_0": 34 / 32,
    "q4_0": 18 / 32,
}
# Fields that give away a cache which the formulas do not cover.
_UNCOVERED = {
    "sparse-attention buffers": {"index_topk", "index_head_dim", "compress_ratios", "compress_rates"},
    "layers of differing shapes": {"block_configs", "per_layer_config", "swa_num_key_value_heads"},
    "an encoder's cache": {"decoder_layers", "num_decoder_layers"},
}
_SPARSE_MODELS = ("deepseek_v32", "deepseek_v4")


class KvSize(Struct, kw_only=True):
    bytes_per_token: int | None = None
    fixed_bytes_per_sequence: int | None = None  # the most that the windows and the state come to
    attention: str = "unknown"
    basis: str = "computed"
    model_type: str | None
    dtype: str
    layers: dict[str, int] = {}
    mha_bytes_per_token: int | None = None  # the baseline: every head of every layer keeps every token
    window_tokens: int | None = None
    window_bytes: int | None = None
    state_elements: int | None = None
    state_bytes: int | None = None  # with the convolution's
    tokens: int
    prefix_bytes: int | None = None
    memory_bytes: int | None
    prefixes_that_fit: int | None = None
    notes: list[str] = []


def kv_size(path: Path, tokens: int, dtype: str, memory: str | None) -> KvSize:
    if not 1 <= tokens <= MOST:
        raise InputError(f"--tokens {tokens}: expected a number from 1 to {MOST:,}")
    if dtype.lower() not in ELEMENT_BYTES:
        raise InputError(f"--dtype {dtype}: expected one of {', '.join(ELEMENT_BYTES)}")
    room = None if memory is None else memory_bytes(memory)
    path = path / "config.json" if path.is_dir() else path
    config, fields = read_config(path)
    size = KvSize(model_type=config.model_type, dtype=dtype.lower(), tokens=tokens, memory_bytes=room)
    try:
        if gap := _uncovered(config, fields):
            size.notes.append(f"This model has {gap}, which the formulas do not cover.")
        else:
            _measure(config, size)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return size


def _uncovered(config: ModelConfig, fields: set[str]) -> str | None:
    if (config.model_type or "").startswith(_SPARSE_MODELS):
        return "sparse-attention buffers"
    if gap := next((gap for gap, signs in _UNCOVERED.items() if signs & fields), None):
        return gap
    kinds = set(layers(config))
    if strange := kinds - KNOWN:
        return f"layers of type {', '.join(sorted(strange))}"
    if RECURRENT not in kinds and any(_state(config) or ()):
        return "recurrent layers that its config does not place"
    return None


def _measure(config: ModelConfig, size: KvSize) -> None:
    counts, element = Counter(layers(config)), ELEMENT_BYTES[size.dtype]
    size.layers, size.attention = dict(counts), _attention(config, counts)
    size.bytes_per_token = ceil(counts[FULL] * _elements(config, FULL) * element)
    if not config.kv_lora_rank:
        heads = config.num_hidden_layers * config.num_attention_heads
        size.mha_bytes_per_token = ceil(heads * _head_elements(config, config.global_head_dim) * element)
    windowed, width = counts[SLIDING] * _elements(config, SLIDING) * element, window(config) or 0
    size.window_tokens, size.window_bytes = width if counts[SLIDING] else None, ceil(windowed * width)
    if counts[SLIDING]:
        size.notes.append("An engine that does not free tokens outside the window needs more.")
    if counts[RECURRENT]:
        size.notes.append("Recurrent state is reusable only at saved checkpoints; one a prefix is counted.")
    if not (state := _state(config) if counts[RECURRENT] else (0, 0)):
        size.notes.append("The config does not give the size of the recurrent state.")
        return
    # The KV cache's type does not apply to the state.
    size.state_elements, convolution = (counts[RECURRENT] * elements for elements in state)
    size.state_bytes = (
        size.state_elements * (4 if config.mamba_ssm_dtype == "float32" else 2) + convolution * 2
    )
    size.fixed_bytes_per_sequence = size.window_bytes + size.state_bytes
    size.prefix_bytes = (
        size.bytes_per_token * size.tokens + ceil(windowed * min(size.tokens, width)) + size.state_bytes
    )
    if size.memory_bytes and size.prefix_bytes:
        size.prefixes_that_fit = size.memory_bytes // size.prefix_bytes


def _attention(config: ModelConfig, counts: Counter[str]) -> str:
    if counts[RECURRENT]:
        return "hybrid"
    if counts[SLIDING]:
        return "sliding-window"
    if config.kv_lora_rank:
        return "MLA"
    return {1: "MQA", config.num_attention_heads: "MHA"}.get(_kv_heads(config), "GQA")


def _elements(config: ModelConfig, kind: str) -> int:
    """What one layer keeps for one token."""
    if config.kv_lora_rank:  # first, since these models list as many KV heads as query heads
        if config.qk_rope_head_dim is None:
            raise InputError("`kv_lora_rank` is set, but `qk_rope_head_dim` is missing")
        return config.kv_lora_rank + config.qk_rope_head_dim
    if kind == SLIDING:
        return _kv_heads(config) * _head_elements(config, None)
    heads = (config.attention_k_eq_v and config.num_global_key_value_heads) or _kv_heads(config)
    return heads * _head_elements(config, config.global_head_dim)


def _kv_heads(config: ModelConfig) -> int:
    if config.multi_query and not config.new_decoder_architecture:
        return 1
    return config.num_key_value_heads or config.num_attention_heads


def _head_elements(config: ModelConfig, own_dim: int | None) -> int:
    """A key and a value."""
    key = own_dim or config.head_dim or (config.hidden_size or 0) // config.num_attention_heads
    if not key:
        raise InputError("it gives neither `head_dim` nor `hidden_size`")
    return key + (config.v_head_dim or key)


def _state(config: ModelConfig) -> tuple[int, int] | None:
    """The elements of one recurrent layer's state, and of its convolution's."""
    if values := config.linear_num_value_heads * config.linear_value_head_dim:  # Gated DeltaNet
        channels = 2 * config.linear_num_key_heads * config.linear_key_head_dim + values
        state = values * config.linear_key_head_dim
        return (state, channels * (config.linear_conv_kernel_dim - 1)) if state else None
    if (delta := config.linear_attn_config) and delta.num_heads and delta.head_dim:
        width = delta.num_heads * delta.head_dim
        return width * delta.head_dim, 3 * width * (delta.short_conv_kernel_size - 1)
    hidden = config.hidden_size or 0
    head = config.mamba_d_head if isinstance(config.mamba_d_head, int) else 0  # or "auto"
    inner = config.mamba_d_ssm or config.mamba_n_heads * head or config.mamba_expand * hidden
    if config.mamba_d_state and inner:
        channels = inner + 2 * config.mamba_n_groups * config.mamba_d_state
        return inner * config.mamba_d_state, channels * (config.mamba_d_conv - 1)
    return (0, hidden * (config.conv_L_cache - 1)) if config.conv_L_cache and hidden else None
