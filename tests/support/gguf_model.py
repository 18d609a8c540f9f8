"""Make the model that llama.cpp serves in tests: `python -m tests.support.gguf_model OUT.gguf`.

It is the first two layers of SmolLM2. The text is nonsense, but the tokenizer, the chat template and the
cache are real, and it runs about twenty times faster than the whole model.
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYERS = 2
CONTEXT_TOKENS = 32768


def download(name):
    return Path(hf_hub_download(REPOSITORY, name)).read_bytes()


def read_tensors(data):
    """The BF16 tensors of a safetensors file by name, as F32."""
    header_size = int.from_bytes(data[:8], "little")
    header = json.loads(data[8 : 8 + header_size])
    header.pop("__metadata__", None)
    payload = memoryview(data)[8 + header_size :]
    for name, entry in header.items():
        start, end = entry["data_offsets"]
        upper_halves = np.frombuffer(payload[start:end], "<u2")  # a BF16 is the upper half of an F32
        yield name, (upper_halves.astype("<u4") << 16).view("<f4").reshape(entry["shape"])


def pair_rotary_rows(weight, heads):
    """Transformers rotates the two halves of a head against each other; llama.cpp rotates adjacent rows."""
    return weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


def add_shape(writer, config):
    writer.add_context_length(CONTEXT_TOKENS)
    writer.add_block_count(LAYERS)
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer, config):
    tokenizer = json.loads(download("tokenizer.json"))
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens]
    )
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(json.loads(download("tokenizer_config.json"))["chat_template"])


def add_weights(writer, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, LAYERS)
    for source, weight in read_tensors(download("model.safetensors")):
        name = names.get_name(source, try_suffixes=[".weight"])
        if name is None:  # a layer that we drop
            continue
        if "q_proj" in source:
            weight = pair_rotary_rows(weight, config["num_attention_heads"])
        elif "k_proj" in source:
            weight = pair_rotary_rows(weight, config["num_key_value_heads"])
        if weight.ndim == 1:
            writer.add_tensor(name, weight)
        else:
            quantized = gguf.quantize(weight, gguf.GGMLQuantizationType.Q8_0)
            writer.add_tensor(name, quantized, raw_dtype=gguf.GGMLQuantizationType.Q8_0)


def convert(path):
    config = json.loads(download("config.json"))
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")  # an interrupted run must not look finished
    writer = gguf.GGUFWriter(partial, "llama")
    add_shape(writer, config)
    add_tokenizer(writer, config)
    add_weights(writer, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.replace(path)


if __name__ == "__main__":
    convert(Path(sys.argv[1]))
