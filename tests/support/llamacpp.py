"""Real llama.cpp servers. `.ci/install-llamacpp` puts the program and the model in their default places."""

import os
import random
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.processes import HOST, free_port, running

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "warmlane-dev")
SERVER = Path(os.environ.get("WARMLANE_LLAMA_SERVER") or CACHE / "llama.cpp/bin/llama-server")
MODEL_FILE = Path(os.environ.get("WARMLANE_LLAMA_MODEL") or CACHE / "smollm2-2-layers.gguf")
MODEL = "smol"

WORDS = "time year people way day thing world life hand part child eye place work week case point group fact"


def why_unavailable():
    """What is missing and how to get it, or None."""
    for path, variable in ((SERVER, "WARMLANE_LLAMA_SERVER"), (MODEL_FILE, "WARMLANE_LLAMA_MODEL")):
        if not path.exists():
            return f"{path} is missing: run .ci/install-llamacpp, or set {variable}"
    return None


@contextmanager
def replicas(count):
    """The URLs of fresh servers, each with one thread and a cache of its own."""
    env = os.environ | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    command = [SERVER, "--model", MODEL_FILE, "--alias", MODEL, "--host", HOST, "--offline", "--no-ui"]
    command += ["--threads", 1, "--flash-attn", "on", "--parallel", 1, "--ctx-size", 8192]
    with ExitStack() as stack:
        urls = []
        for _ in range(count):
            port = free_port()
            urls.append(
                stack.enter_context(running([*command, "--port", port], port, "/health", env=env)).url
            )
        yield urls


def text(seed, tokens):
    """Text of a known length: each word is one token."""
    return " ".join(random.Random(seed).choices(WORDS.split(), k=tokens))
