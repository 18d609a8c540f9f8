"""Each engine's own switches. None means that it has no such switch."""

from msgspec import Struct


class Remedies(Struct, frozen=True, kw_only=True):
    caching: str | None = None
    reporting: str | None = None
    load: str | None = None
    interleaving: str | None = None


_TRTLLM = "In the YAML file of --extra_llm_api_options, set"

REMEDIES = {
    "vllm": Remedies(
        caching="Start vLLM with --enable-prefix-caching, and without --no-enable-prefix-caching.",
        reporting="Start vLLM with --enable-prompt-tokens-details.",
        load="Start vLLM without --disable-log-stats, and let the gateway reach /metrics.",
        interleaving="Start vLLM with --enable-chunked-prefill --long-prefill-token-threshold 1024.",
    ),
    "sglang": Remedies(
        caching="Start SGLang without --disable-radix-cache.",
        reporting="Start SGLang with --enable-cache-report.",
        load="Start SGLang with --enable-metrics.",
        interleaving="Start SGLang with --chunked-prefill-size 2048 --enable-mixed-chunk.",
    ),
    "trtllm": Remedies(
        caching=f"{_TRTLLM} kv_cache_config.enable_block_reuse: true.",
        load=f"{_TRTLLM} return_perf_metrics: true and enable_iter_perf_stats: true.",
        interleaving=f"{_TRTLLM} enable_chunked_prefill: true.",
    ),
    "tgi": Remedies(
        caching="Run TGI 3 or later with PREFIX_CACHING=1 in its environment.",
        load="Let the gateway reach /metrics.",
        interleaving="Run TGI 3 or later, which prefills in chunks, with --max-batch-prefill-tokens 2048.",
    ),
    "llamacpp": Remedies(
        caching="Start llama-server with --cache-prompt, and without --no-cache-prompt.",
        load="Start llama-server with --metrics.",
        interleaving="Start llama-server with --parallel 4 --kv-unified, and without --no-cont-batching.",
    ),
    "ollama": Remedies(
        caching="Keep the model loaded: run Ollama with OLLAMA_KEEP_ALIVE=-1 in its environment.",
        interleaving="Run Ollama with OLLAMA_NUM_PARALLEL=4 in its environment; each slot takes memory.",
    ),
}


def remedies_for(provider: str) -> Remedies:
    return REMEDIES.get(provider, Remedies())
