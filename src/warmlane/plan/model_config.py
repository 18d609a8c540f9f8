"""A model's config.json, reduced to what sizes its cache."""

from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from warmlane.core.errors import InputError
from warmlane.plan.inputs import MOST, Whole, read_json

Size = Annotated[int, Meta(ge=0, le=MOST)]

_NESTS = ("thinker_config", "text_config", "llm_config", "language_config")
_SYNONYMS = {
    "num_hidden_layers": ("n_layer", "n_layers", "num_layers"),
    "num_attention_heads": ("n_head", "n_heads"),
    "num_key_value_heads": ("n_kv_heads", "num_kv_heads", "multi_query_group_num"),
    "hidden_size": ("n_embd", "d_model", "dim"),
    "head_dim": ("attention_head_dim", "kv_channels"),
    "layer_types": ("layers_block_type",),
    "attn_layer_indices": ("full_attn_idxs",),
    "mamba_d_state": ("ssm_state_size",),
    "mamba_d_conv": ("conv_kernel",),
    "mamba_n_heads": ("mamba_num_heads",),
    "mamba_d_head": ("mamba_head_dim",),
    "mamba_n_groups": ("n_groups",),
    "mamba_ssm_dtype": ("mamba_ssm_cache_dtype",),
}
# Published files leave out what their model's class in transformers has as a default.
_GEMMA = {"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "sliding_window": 4096}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "gemma2": _GEMMA | {"sliding_window_pattern": 2},
    "gemma3_text": _GEMMA | {"sliding_window_pattern": 6},
    "cohere2": {"sliding_window_pattern": 4},
    "falcon": {"multi_query": True},
    "gpt_bigcode": {"multi_query": True},
}


class DeltaAttention(Struct, kw_only=True):
    """Kimi's `linear_attn_config`."""

    full_attn_layers: list[int] | None = None  # counted from 1
    num_heads: Whole | None = None
    head_dim: Whole | None = None
    short_conv_kernel_size: Whole = 4


class ModelConfig(Struct, kw_only=True):
    model_type: str | None = None
    num_hidden_layers: Annotated[int, Meta(ge=1, le=10_000)]
    num_attention_heads: Whole
    num_key_value_heads: Whole | None = None
    multi_query: bool = False
    new_decoder_architecture: bool = False
    hidden_size: Whole | None = None
    head_dim: Whole | None = None
    v_head_dim: Size | None = None
    max_position_embeddings: Size | None = None
    # Latent attention.
    kv_lora_rank: Size | None = None
    qk_rope_head_dim: Size | None = None
    # Windows.
    sliding_window: int | None = None
    use_sliding_window: bool = True
    sliding_window_pattern: Whole | str | None = None
    max_window_layers: Size = 0
    attention_chunk_size: Whole | None = None
    no_rope_layers: list[int] = []
    # Gemma's global and shared layers.
    global_head_dim: Whole | None = None
    num_global_key_value_heads: Whole | None = None
    attention_k_eq_v: bool = True
    num_kv_shared_layers: Size = 0
    # Each family's way to say which layers attend.
    layer_types: list[str] | None = None
    hybrid_override_pattern: str | None = None
    attn_type_list: list[int] | None = None
    attn_layer_indices: list[int] | None = None
    full_attention_interval: Whole | None = None
    attn_layer_period: Whole | None = None
    attn_layer_offset: Size = 0
    # Recurrent state.
    linear_attn_config: DeltaAttention | None = None
    linear_num_key_heads: Size = 0
    linear_num_value_heads: Size = 0
    linear_key_head_dim: Size = 0
    linear_value_head_dim: Size = 0
    linear_conv_kernel_dim: Whole = 4
    mamba_d_state: Size = 0
    mamba_d_conv: Whole = 4
    mamba_d_ssm: Size = 0
    mamba_expand: Whole = 2
    mamba_n_heads: Size = 0
    mamba_d_head: Size | str = 0
    mamba_n_groups: Size = 0
    mamba_ssm_dtype: str | None = None
    conv_L_cache: Size = 0


def read_config(path: Path) -> tuple[ModelConfig, set[str]]:
    """The fields that we use, and the names of all that the file sets."""
    table = read_json(path)
    for key in _NESTS:
        if isinstance(table.get(key), dict):
            table = table[key]
    given = {key: value for key, value in table.items() if value is not None}
    renamed = {name: given[key] for name, keys in _SYNONYMS.items() for key in keys if key in given}
    fields = _DEFAULTS.get(str(given.get("model_type")), {}) | renamed | given
    if isinstance(layers := fields.get("layer_types") or fields.get("hybrid_override_pattern"), list | str):
        fields.setdefault("num_hidden_layers", len(layers))
    try:
        return msgspec.convert(fields, ModelConfig, strict=False), set(given)
    except msgspec.ValidationError as error:
        problem = str(error).replace("Object missing required field", "not a transformer's config: it lacks")
        raise InputError(f"{path}: {problem.replace('`$.', '`')}") from None
