import json
from pathlib import Path

import pytest

CONFIGS = Path(__file__).with_name("configs")
LLAMA = CONFIGS / "llama-3-8b.json"
SMALL = {"num_hidden_layers": 8, "num_attention_heads": 8, "num_key_value_heads": 2, "head_dim": 64}
LAYER = 2 * 2 * 64 * 2  # the bytes that one layer of SMALL keeps for a token
MAMBA = {"hidden_size": 512, "mamba_d_state": 16, "mamba_d_conv": 4, "mamba_expand": 2}
MAMBA_LAYER = 1024 * (16 + 3) * 2


def config(name):
    return json.loads((CONFIGS / f"{name}.json").read_text())


@pytest.mark.parametrize(
    ("name", "attention", "per_token", "fixed"),
    [
        ("llama-3-8b", "GQA", 131_072, 0),
        ("llama-3-70b", "GQA", 327_680, 0),
        ("qwen3-8b", "GQA", 147_456, 0),
        ("deepseek-v3", "MLA", 70_272, 0),
        ("gpt-oss-120b", "sliding-window", 36_864, 4_718_592),
        ("qwen3-next-80b", "hybrid", 24_576, 36 * (32 * 128 * 128 + 8192 * 3) * 2),
    ],
)
def test_published_models(plan, saved, name, attention, per_token, fixed):
    nested = saved({"text_config": config(name), "vision_config": {"num_hidden_layers": 27}})
    for path in (CONFIGS / f"{name}.json", nested):
        size = plan(f"kv {path}")
        assert size["attention"] == attention
        assert (size["bytes_per_token"], size["fixed_bytes_per_sequence"]) == (per_token, fixed)


def test_the_baseline_is_full_mha(plan):
    assert "4 times as much" in plan.text(f"kv {LLAMA}")
    assert "8 times as much" in plan.text(f"kv {CONFIGS}/llama-3-70b.json")


def test_dtype_shrinks_the_cache_but_not_the_state(plan):
    plain, fp8 = (plan(f"kv {CONFIGS}/qwen3-next-80b.json --dtype {dtype}") for dtype in ("bf16", "fp8"))
    assert (fp8["bytes_per_token"], fp8["state_bytes"]) == (12_288, plain["state_bytes"])
    assert fp8["state_elements"] == 36 * 32 * 128 * 128


@pytest.mark.parametrize(("memory", "count"), [("40GiB", 40), ("40GB", 37), ("'1.5 gib'", 1), ("512MB", 0)])
def test_prefixes_that_fit(plan, memory, count):
    assert plan(f"kv {LLAMA} --tokens 8192 --memory {memory}")["prefixes_that_fit"] == count


def test_a_window_fills_and_then_stops_growing(plan):
    line = f"kv {CONFIGS}/gpt-oss-120b.json --tokens"
    assert plan(f"{line} 100")["prefix_bytes"] == 2 * 36_864 * 100
    assert plan(f"{line} 1000")["prefix_bytes"] == 36_864 * 1000 + 4_718_592


@pytest.mark.parametrize(
    ("fields", "per_token", "fixed"),
    [
        ({"num_key_value_heads": None}, 32 * LAYER, 0),
        ({"multi_query": True}, 4 * LAYER, 0),
        ({"sliding_window": 100}, 0, 800 * LAYER),
        ({"sliding_window": 100, "use_sliding_window": False}, 8 * LAYER, 0),
        ({"sliding_window": 100, "use_sliding_window": True, "max_window_layers": 6}, 6 * LAYER, 200 * LAYER),
        ({"sliding_window": 262144, "max_position_embeddings": 131072}, 8 * LAYER, 0),
        ({"sliding_window": 100, "model_type": "gemma2"}, 4 * LAYER, 400 * LAYER),
        ({"sliding_window": 100, "sliding_window_pattern": "LLLG"}, 2 * LAYER, 600 * LAYER),
        (
            {"sliding_window": 100, "sliding_window_pattern": 4, "global_head_dim": 128},
            4 * LAYER,
            600 * LAYER,
        ),
        ({"attention_chunk_size": 100, "no_rope_layers": []}, 2 * LAYER, 600 * LAYER),
        ({"num_kv_shared_layers": 3}, 5 * LAYER, 0),
        (MAMBA | {"attn_layer_period": 8, "attn_layer_offset": 4}, LAYER, 7 * MAMBA_LAYER),
        (MAMBA | {"layer_types": ["mamba", "attention"] * 4}, 4 * LAYER, 4 * MAMBA_LAYER),
        (
            MAMBA | {"hybrid_override_pattern": "M-M*-ME*", "time_step_limit": [0, float("inf")]},
            2 * LAYER,
            3 * MAMBA_LAYER,
        ),
        (MAMBA | {"model_type": "falcon_h1"}, 8 * LAYER, 8 * MAMBA_LAYER),
        ({"attn_type_list": [0, 0, 0, 1] * 2}, 2 * LAYER, None),
    ],
)
def test_each_familys_fields(plan, saved, fields, per_token, fixed):
    size = plan(f"kv {saved(SMALL | fields)}")
    assert (size["bytes_per_token"], size["fixed_bytes_per_sequence"]) == (per_token, fixed)


def test_fields_that_published_files_rename_or_leave_out(plan, saved):
    gpt2 = plan(f"kv {saved({'n_layer': 12, 'n_head': 12, 'n_embd': 768}, 'config.json').parent}")
    assert (gpt2["attention"], gpt2["bytes_per_token"]) == ("MHA", 36_864)
    gemma = {
        "model_type": "gemma3_text",
        "hidden_size": 2560,
        "num_hidden_layers": 34,
        "sliding_window": 1024,
    }
    assert plan(f"kv {saved({'text_config': gemma})}")["bytes_per_token"] == 5 * 2 * 4 * 256 * 2


@pytest.mark.parametrize(
    "fields",
    [
        {"model_type": "deepseek_v32", "index_topk": 2048},
        {"model_type": "glm_moe_dsa", "index_topk": 2048},
        {"model_type": "deepseek_v4", "kv_lora_rank": None},
        {"layer_types": ["novel_attention"] * 61},
    ],
)
def test_what_the_formulas_do_not_cover_is_unknown(plan, saved, fields):
    line = f"kv {saved(config('deepseek-v3') | fields)} --memory 40GB"
    size = plan(line)
    assert (size["bytes_per_token"], size["prefixes_that_fit"]) == (None, None)
    assert "unknown" in plan.text(line)


@pytest.mark.parametrize(
    ("content", "flags", "cause"),
    [
        ("version https://git-lfs", "", "not JSON"),
        ([], "", "expected a JSON object"),
        ({"vocab_size": 9}, "", "lacks `num_hidden_layers`"),
        (SMALL | {"num_key_value_heads": -2}, "", "num_key_value_heads"),
        (SMALL | {"head_dim": float("nan")}, "", "head_dim"),
        (SMALL | {"head_dim": None}, "", "neither `head_dim` nor `hidden_size`"),
        (SMALL | {"layer_types": ["full_attention"]}, "", "`num_hidden_layers` is 8"),
        (SMALL | {"kv_lora_rank": 512}, "", "qk_rope_head_dim"),
        (SMALL, "--memory 40", "such as 40GB"),
        (SMALL, "--tokens 0", "--tokens 0"),
        (SMALL, "--dtype fp7", "bf16"),
    ],
)
def test_bad_input_names_its_cause(plan, saved, content, flags, cause):
    assert cause in plan.refusal(f"kv {saved(content)} {flags}")


def test_a_missing_file(plan, tmp_path):
    assert "cannot read" in plan.refusal(f"kv {tmp_path}/absent.json")
