"""Real vLLM servers with a stub for a model. `.ci/install-vllm` puts what they need in its default place."""

import json
import os
import shutil
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

from tests.support.llamacpp import CACHE
from tests.support.needs import missing
from tests.support.processes import HOST, free_port, running

SERVER = Path(os.environ.get("WARMLANE_VLLM_SERVER") or CACHE / "vllm/bin/vllm")
MODEL_FOLDER = Path(os.environ.get("WARMLANE_VLLM_MODEL") or CACHE / "smollm2-tokenizer")
MODEL = "smol"
BLOCK_TOKENS = 16
START_TIMEOUT_S = 300

ENVIRONMENT = {
    "VLLM_TARGET_DEVICE": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_ALLOW_LONG_MAX_MODEL_LEN": "1",
    "VLLM_SERVER_DEV_MODE": "1",  # for /reset_prefix_cache
    "VLLM_HOST_IP": HOST,
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "PYTHONDONTWRITEBYTECODE": "",  # the install compiles nothing, so the first start does it for the rest
}


def why_unavailable():
    """What is missing and how to get it, or None."""
    for path, variable in ((SERVER, "WARMLANE_VLLM_SERVER"), (MODEL_FOLDER, "WARMLANE_VLLM_MODEL")):
        if not path.exists():
            return f"{path} is missing: run .ci/install-vllm, or set {variable}"
    return None


@contextmanager
def server(*, blocks=1024, flags=("--enable-prompt-tokens-details",), worker="PlainWorker", port=None):
    """One fresh server. Name a port to bring a replica back where it was."""
    port = port or free_port()
    command = [SERVER, "serve", MODEL_FOLDER, "--served-model-name", MODEL, "--host", HOST, "--port", port]
    command += ["--worker-cls", f"stub_worker.{worker}", "--enforce-eager", "--disable-uvicorn-access-log"]
    command += ["--block-size", BLOCK_TOKENS, "--num-gpu-blocks-override", blocks, *flags]
    with tempfile.TemporaryDirectory() as folder:
        # With this file's own folder on the path, it would hide the real vllm package.
        shutil.copy(Path(__file__).with_name("stub_worker.py"), folder)
        env = os.environ | ENVIRONMENT | {"PYTHONPATH": folder}
        with running(command, port, "/health", timeout_s=START_TIMEOUT_S, env=env, cwd=folder) as started:
            yield started


@contextmanager
def replicas(count, **options):
    """The URLs of fresh servers, started side by side. The options are those of `server`."""
    if reason := why_unavailable():
        missing(reason)
    with ExitStack() as stack:
        with ThreadPoolExecutor(count) as pool:
            starts = [pool.submit(stack.enter_context, server(**options)) for _ in range(count)]
        yield [start.result().url for start in starts]


def _fetch(method, url, path):
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=30)) as connection:
        connection.request(method, path)
        response = connection.getresponse()
        if response.status != 200:
            raise RuntimeError(f"{method} {url}{path} was answered {response.status}")
        return response.read().decode()


def _samples(url, *names):
    # Parsing the whole page, with its histograms, would take many milliseconds.
    lines = [line for line in _fetch("GET", url, "/metrics").splitlines() if line.startswith(names)]
    families = text_string_to_metric_families("\n".join(lines))
    return [sample for family in families for sample in family.samples]


def counters(urls):
    """Tokens of prompts so far, and how many of them were `cached`, and `preemptions`. Readings subtract."""
    names = {
        "vllm:prompt_tokens_total": "prompt",
        "vllm:prompt_tokens_cached_total": "cached",
        "vllm:num_preemptions_total": "preemptions",
    }
    totals = Counter()
    for url in urls:
        for sample in _samples(url, *names):
            totals[names[sample.name]] += int(sample.value)
    return totals


def cache_blocks(url):
    return int(_samples(url, "vllm:cache_config_info")[0].labels["num_gpu_blocks"])


def reset_cache(url, timeout_s=60):
    """Empty the prefix cache, which vLLM refuses to do until its last request has ended."""
    deadline = time.monotonic() + timeout_s
    while not json.loads(_fetch("POST", url, "/reset_prefix_cache"))["success"]:
        if time.monotonic() > deadline:
            raise RuntimeError(f"{url} is still serving requests after {timeout_s} s")
        time.sleep(0.05)
