"""Models on the Hub: the preflight's checks and `maple download`, against a stand-in."""

import json

import pytest

from maple.errors import MapleError
from maple.workflow.downloads import plan_downloads
from maple.workflow.runs import calls
from maple.workflow.workspace import Workspace
from tests import hub_server
from tests.command import maple
from tests.needs import ROOT
from tests.remote.harness import eventually
from tests.workflow.runs.harness import codes, ending, start, written

TOKEN_FILE = ".cache/huggingface/token"


@pytest.fixture
def hub(lab, maple_home):
    """On the login node's loopback, so compute nodes cannot reach it."""
    lab.pose("perlmutter")
    (maple_home / "config.toml").write_text(lab.maple_config())
    lab.write("hub.py", (ROOT / "tests/hub_server.py").read_text())
    lab.run("rm -f hub.port; nohup python3 hub.py hub.port >/dev/null 2>&1 &")
    said = lab.path("hub.port")
    port, pid = eventually(lambda: said.exists() and said.read_text().split(), 60)
    before = lab.run("cat .bash_profile").stdout
    lab.write(".bash_profile", f"{before}\nexport HF_ENDPOINT=http://127.0.0.1:{port}\n")
    yield
    lab.run(f"kill {pid}; rm -f {TOKEN_FILE}")
    lab.write(".bash_profile", before)


def downloaded(model):
    return json.loads(maple("download", model, "-c", "perlmutter", "--yes", "--json").stdout)


@pytest.mark.slow
@pytest.mark.thorough
def test_a_gated_model_from_the_preflight_to_an_offline_job(lab, hub, maple_home):
    lab.write("train.py", "")

    def preflight():
        script = written("perlmutter", arguments=["--model_name_or_path", "lab/gated"]).script
        return ending(start(script, "perlmutter", "scheduler", overrides={"workdir": "~"}))

    assert codes(preflight()) == ["model-gated"]
    assert downloaded("lab/gated")["diagnoses"][0]["code"] == "hub-gated-model"
    assert "HF_HUB" not in (maple_home / "config.toml").read_text()

    lab.write(TOKEN_FILE, hub_server.GRANTED, 0o600)
    run = downloaded("lab/gated")
    assert run["state"] == "passed", calls.get_run(run["run_id"], tail=30).output
    cached = lab.run("ls $SCRATCH/.cache/huggingface/hub/models--lab--gated/snapshots/*").stdout
    assert cached.split() == ["config.json", "model.safetensors"]
    assert "The model lab/gated is in the job's cache." in preflight().checked

    script = written("perlmutter", nodes=1).script
    load = "from huggingface_hub import hf_hub_download as f; print(f('lab/gated', 'config.json'))"
    lab.write("job.sh", script[: script.index("torchrun")] + f'python -c "{load}"\n')
    assert lab.run("sbatch --wait -o job.log job.sh", timeout=120).returncode == 0
    assert lab.path("job.log").read_text().strip().endswith("/config.json")
    kept = b"".join(path.read_bytes() for path in maple_home.rglob("*") if path.is_file())
    assert hub_server.GRANTED.encode() not in kept


@pytest.mark.slow
@pytest.mark.thorough
def test_a_model_that_does_not_fit_is_not_begun(lab, hub):
    assert downloaded("lab/huge")["diagnoses"][0]["code"] == "model-does-not-fit"
    assert lab.run("ls -d $SCRATCH/.cache/huggingface/hub/*huge").returncode


@pytest.mark.parametrize("name", [hub_server.GRANTED, "a/b/c", "--help", "a/b; touch x", "a/b@"])
def test_what_is_no_models_name_is_refused(name):
    with pytest.raises(MapleError) as refusal:
        plan_downloads(Workspace.current(), "vista", [name])
    assert hub_server.GRANTED not in str(refusal.value)


def test_no_token_or_other_hub_enters_the_script(maple_home):
    config = f"[clusters.vista]\nenv = {{ HF_TOKEN = '{hub_server.GRANTED}' }}\n"
    (maple_home / "config.toml").write_text(config)
    names, overrides = ["https://huggingface.co/a/b/tree/v1"], {"env": {"HF_ENDPOINT": "elsewhere"}}
    setup = plan_downloads(Workspace.current(), "vista", names, overrides)
    (step,) = setup.steps
    assert "no bearing on the download: env" in setup.notes[-1]
    assert step.script.endswith(" download a/b@v1\n")
    assert hub_server.GRANTED not in step.script and "elsewhere" not in step.script
