"""A real Ollama server. `.ci/install-ollama` puts the program in its default place."""

import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.llamacpp import CACHE, MODEL, MODEL_FILE
from tests.support.processes import HOST, free_port, running

PROGRAM = Path(os.environ.get("WARMLANE_OLLAMA") or CACHE / "ollama/bin/ollama")

MODELFILE = '''FROM {file}
PARAMETER num_thread 1
PARAMETER num_ctx {context}
TEMPLATE """{{{{ range .Messages }}}}<|im_start|>{{{{ .Role }}}}
{{{{ .Content }}}}<|im_end|>
{{{{ end }}}}<|im_start|>assistant
"""
'''


def why_unavailable():
    """What is missing and how to get it, or None."""
    if not PROGRAM.exists():
        return f"{PROGRAM} is missing: run .ci/install-ollama, or set WARMLANE_OLLAMA"
    if not MODEL_FILE.exists():
        return f"{MODEL_FILE} is missing: run .ci/install-llamacpp, or set WARMLANE_LLAMA_MODEL"
    return None


@contextmanager
def server(context=8192):
    """The URL of a fresh server that has the test model and nothing of the user's."""
    port = free_port()
    with tempfile.TemporaryDirectory() as home:
        env = {"HOME": home, "PATH": os.defpath, "OLLAMA_HOST": f"{HOST}:{port}", "OLLAMA_NO_CLOUD": "1"}
        env |= {"OLLAMA_FLASH_ATTENTION": "0", "OMP_NUM_THREADS": "1"}
        modelfile = Path(home, "Modelfile")
        modelfile.write_text(MODELFILE.format(file=MODEL_FILE.resolve(), context=context))
        with running([PROGRAM, "serve"], port, "/api/version", env=env) as ollama:
            subprocess.run(
                [PROGRAM, "create", MODEL, "-f", modelfile], env=env, check=True, capture_output=True
            )
            yield ollama.url
