"""A real Ollama server for tests. Run as a module, it prepares the server's small models."""

import os
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from tests import needs

MODEL = "smollm2:135m"
WEIGHTS = "HuggingFaceTB/SmolLM2-135M-Instruct"
# By name, since not every mirror of the Hub lists a model's files.
WEIGHT_FILES = (
    "model.safetensors",
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
)
MODELS = needs.ROOT / ".tools" / "ollama-models"
# The same weights. Ollama lets a model call tools only if its template mentions them.
TOOL_MODEL = "smollm2-tools:135m"
TOOL_TEMPLATE = """\
<|im_start|>system
{{ .System }}
{{- if .Tools }}
These tools exist:
{{ range .Tools }}{{ . }}
{{ end }}To use one, answer with <tool_call>{"name": NAME, "arguments": OBJECT}</tool_call>
{{- end }}<|im_end|>
{{ range .Messages }}
{{- if eq .Role "user" "tool" }}<|im_start|>user
{{ .Content }}<|im_end|>
{{ else if eq .Role "assistant" }}<|im_start|>assistant
{{ .Content }}{{ if .ToolCalls }}{{ range .ToolCalls }}<tool_call>\
{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}\
</tool_call>{{ end }}{{ end }}<|im_end|>
{{ end }}{{ end }}<|im_start|>assistant
"""


def _has(model):
    return any(MODELS.glob("manifests/*/library/" + model.replace(":", "/")))


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


@contextmanager
def running_ollama(model=MODEL, at_once=1):
    """The URL of a server of the test's own, which has the model. Skips if either is absent."""
    program = needs.program("ollama", "make ollama")
    if not _has(model):
        pytest.skip(f"needs the model {model}: run `make ollama`")
    with _serving(program, at_once) as (url, _):
        yield url


@contextmanager
def _serving(program, at_once=1):
    url = f"http://127.0.0.1:{free_port()}"
    with tempfile.TemporaryDirectory() as home:
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": home,
            "OLLAMA_HOST": url,
            "OLLAMA_MODELS": str(MODELS),
            "OLLAMA_NO_CLOUD": "1",
            "OLLAMA_NUM_PARALLEL": str(at_once),
            # On the CPU it only slows a long prompt down.
            "OLLAMA_FLASH_ATTENTION": "false",
        }
        log = Path(home, "log")
        with log.open("wb") as output:
            server = subprocess.Popen(
                [program, "serve"], env=environment, stdout=output, stderr=output
            )
        try:
            _await_answer(server, url, log)
            yield url, environment
        finally:
            server.terminate()
            try:
                server.wait(20)
            except subprocess.TimeoutExpired:
                server.kill()
                server.wait(20)


def _await_answer(server, url, log):
    deadline = time.monotonic() + 60
    while server.poll() is None and time.monotonic() < deadline:
        try:
            httpx.get(f"{url}/api/version", timeout=5, trust_env=False).raise_for_status()
            return
        except httpx.HTTPError:
            time.sleep(0.1)
    raise RuntimeError(f"Ollama did not start:\n{log.read_text(errors='replace')[-2000:]}")


def prepare_model(model=MODEL, weights=WEIGHTS, threads=1):
    """With a thread per core, each token would wait for the core that other tests keep busiest."""
    if _has(model):
        return
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download

    program = needs.program("ollama", "make ollama")
    with tempfile.TemporaryDirectory() as folder, _serving(program) as (_, environment):
        for file in WEIGHT_FILES:
            hf_hub_download(weights, file, local_dir=folder)
        recipe = Path(folder, "Modelfile")
        recipe.write_text("FROM .\n" + (f"PARAMETER num_thread {threads}\n" if threads else ""))
        subprocess.run(
            [program, "create", model, "--quantize", "q8_0", "--file", recipe],
            env=environment,
            check=True,
            timeout=1800,
        )


def prepare_tool_model():
    if _has(TOOL_MODEL):
        return
    with _serving(needs.program("ollama", "make ollama")) as (url, _):
        recipe = {"model": TOOL_MODEL, "from": MODEL, "template": TOOL_TEMPLATE, "stream": False}
        httpx.post(
            f"{url}/api/create", json=recipe, timeout=120, trust_env=False
        ).raise_for_status()


if __name__ == "__main__":
    prepare_model()
    prepare_tool_model()
