"""What each of a model's layers keeps."""

from warmlane.core.errors import InputError
from warmlane.plan.model_config import ModelConfig

FULL, SLIDING, RECURRENT, STATELESS = "full", "sliding", "recurrent", "stateless"

_TYPES = {
    **dict.fromkeys(("full_attention", "attention", "*", "G"), FULL),
    **dict.fromkeys(("sliding_attention", "chunked_attention", "L"), SLIDING),
    **dict.fromkeys(("linear_attention", "mamba", "conv", "M"), RECURRENT),
    **dict.fromkeys(("mlp", "moe", "-", "E"), STATELESS),
}
KNOWN = frozenset(_TYPES.values())


def window(config: ModelConfig) -> int | None:
    """None where there is none, or no prompt can outgrow it."""
    size = (config.use_sliding_window and config.sliding_window) or config.attention_chunk_size or 0
    return size if 0 < size < (config.max_position_embeddings or size + 1) else None


def layers(config: ModelConfig) -> list[str]:
    """A type that we do not know keeps the file's name for it."""
    count = config.num_hidden_layers
    kinds = _kinds(config)
    if len(kinds) != count:
        raise InputError(f"{len(kinds)} layer types are listed, but `num_hidden_layers` is {count}")
    if config.model_type == "falcon_h1":  # each layer has both
        kinds += [RECURRENT] * count
    if shared := config.num_kv_shared_layers:  # the last layers read earlier ones' cache
        kinds[-shared:] = [STATELESS] * min(shared, count)
    return [FULL if kind == SLIDING and not window(config) else kind for kind in kinds]


def _kinds(config: ModelConfig) -> list[str]:
    indices = range(config.num_hidden_layers)
    if named := config.layer_types or config.hybrid_override_pattern:
        return [_TYPES.get(name, name) for name in named]
    if (attending := _attending(config)) is not None:
        return [FULL if index in attending else RECURRENT for index in indices]
    if pattern := config.sliding_window_pattern:
        if isinstance(pattern, str):
            return [_TYPES.get(pattern[index % len(pattern)], pattern) for index in indices]
        return [SLIDING if (index + 1) % pattern else FULL for index in indices]
    if config.attention_chunk_size:  # Llama 4: the layers with rotary positions are the chunked ones
        chunked = config.no_rope_layers or [(index + 1) % 4 for index in indices]
        return [SLIDING if each else FULL for each in chunked]
    return [SLIDING if index >= config.max_window_layers else FULL for index in indices]


def _attending(config: ModelConfig) -> set[int] | None:
    """The attention layers of a hybrid."""
    count = config.num_hidden_layers
    if step := config.full_attention_interval:
        return set(range(step - 1, count, step))
    if step := config.attn_layer_period:
        return set(range(config.attn_layer_offset, count, step))
    if config.attn_type_list:
        return {index for index, full in enumerate(config.attn_type_list) if full}
    if config.linear_attn_config and config.linear_attn_config.full_attn_layers:
        return {number - 1 for number in config.linear_attn_config.full_attn_layers}
    return None if config.attn_layer_indices is None else set(config.attn_layer_indices)
