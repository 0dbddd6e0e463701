import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from maple.clusters.catalogue import Catalogue, built_in
from maple.extract.sentence import read_sentence
from maple.extract.sentence.lexicon import PHRASES
from maple.job import JobSpec


def read(text):
    return read_sentence(text, built_in())


def test_only_what_is_stated_is_returned():
    found = read("8 GPUs on Perlmutter")
    assert found.spec.stated() == {"cluster": "perlmutter", "total_gpus": 8}
    assert found.missing == found.notes == ()


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("module load cuda/12.4 cudnn, then go", {"modules": ["cuda/12.4", "cudnn"]}),
        (
            "modules: gcc, pytorch/2.6.0\nnodes: 2",
            {"modules": ["gcc", "pytorch/2.6.0"], "nodes": 2},
        ),
        ("load the pytorch/2.6.0 module", {"modules": ["pytorch/2.6.0"]}),
        (
            "set NCCL_DEBUG=INFO and HF_HOME=$SCRATCH/hf.",
            {"env": {"NCCL_DEBUG": "INFO", "HF_HOME": "$SCRATCH/hf"}},
        ),
        ("MASTER_PORT=29501", {"port": 29501}),
        ("in my llm conda env", {"conda_env": "llm"}),
        ("conda activate dl", {"conda_env": "dl"}),
        ("the venv is at $WORK/venv", {"venv": "$WORK/venv"}),
        (
            "image nvcr.io/nvidia/pytorch:25.01-py3",
            {"container": "nvcr.io/nvidia/pytorch:25.01-py3"},
        ),
        ("container pytorch.sif", {"container": "pytorch.sif"}),
        ("docker image pytorch/pytorch:2.4.0", {"container": "pytorch/pytorch:2.4.0"}),
        ("Name: Maria Lopez", {}),
        ("an NCCL timeout", {}),
        ("train.py won't fit on one GPU. 2 nodes", {"entrypoint": "train.py", "nodes": 2}),
        ("run it from /scratch/me/repo", {"workdir": "/scratch/me/repo"}),
        ("job name: sweep_1", {"job_name": "sweep_1"}),
        ("partition GPUA40X4 of Delta", {"cluster": "delta", "queue": "gpuA40x4"}),
        ("H100s, not A100s", {"gpu_type": "h100"}),
        ("80 GB A100s on Perlmutter", {"cluster": "perlmutter", "gpu_type": "a100-80gb"}),
        ("A100-40GB on Perlmutter", {"cluster": "perlmutter", "gpu_type": "a100-40gb"}),
        ("32GB V100s on Bridges-2", {"cluster": "bridges2", "gpu_type": "v100-32"}),
        ("40GB A100s on Polaris", {"cluster": "polaris", "gpu_type": "a100"}),
        ("--time 30:00", {"walltime_seconds": 1800}),
        ("walltime 1:30", {"walltime_seconds": 5400}),
        ("a 3D U-Net with 350M parameters", {}),
        ("my project studies proteins", {}),
        ("the data is in /scratch/me/data", {}),
    ],
)
def test_fields(text, fields):
    assert read(text).spec.stated() == fields


@pytest.mark.parametrize(
    ("text", "field", "named"),
    [
        ("2 or 4 nodes", "nodes", "2 or 4"),
        ("a few nodes", "nodes", "few nodes"),
        ("zero nodes", "nodes", "zero nodes"),
        ("1.5 nodes", "nodes", "1.5 nodes"),
        ("99999999999 nodes", "nodes", "99999999999"),
        ("on Delta or Anvil", "cluster", "delta or anvil"),
        ("at TACC", "cluster", "lonestar6 or stampede3 or vista"),
        ("on Frontera", "cluster", "Frontera"),
        ("on Della", "cluster", "Della"),
        ("on Stampede2", "cluster", "Stampede2"),
        ("cluster: summit", "cluster", "summit"),
        ("a.py or b.py", "entrypoint", "a.py or b.py"),
    ],
)
def test_ambiguity_is_a_question_that_names_it(text, field, named):
    found = read(text)
    [question] = found.missing
    assert question.field == field
    assert named in question.question
    assert getattr(found.spec, field) is None


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("with 256 GB of memory", "256 GB"),
        ("32 cores", "32 cores"),
        ("mail me@example.org", "me@example.org"),
        ("--mem=64G", "--mem 64G"),
        ("overnight", "overnight"),
        ("walltime: 4", "no unit"),
        ("the deadline is in 3 days", "3 days"),
        ("FSDP or ZeRO-3", "fsdp or zero3"),
        ("DDP or FSDP", "ddp or fsdp"),
        ("for 2 hours, or for 3 hours", "2 h or 3 h"),
        ("ZeRO-4", "stages are 1 to 3"),
        ("port: 80", "port"),
        ("for 0 hours", "time limit"),
        ("account: $ACCOUNT", "account"),
        ("train.ipynb", "notebook"),
        ("email me when done", "'email'. Maple writes no directive"),
        ("inside my usual container", "give its name or path"),
        ("pip install wandb first", "Install packages"),
        ("for several days", "several days"),
        ("logs go to logs/out.txt", "logs/out.txt"),
        ("ASC25017", "ASC25017"),
    ],
)
def test_what_is_not_used_is_noted(text, named):
    found = read(text)
    assert found.spec.stated() == {}
    assert any(named in note for note in found.notes), found.notes


@pytest.mark.parametrize(("text", "named"), [("on Perlmuter", "Perlmuter"), ("at NERSC", "NERSC")])
def test_a_cluster_that_was_inferred_is_noted(text, named):
    found = read(text)
    assert found.spec.cluster == "perlmutter"
    assert named in found.notes[0]


@pytest.mark.parametrize(
    "profile",
    [p for p in built_in().values() if p.account_example and not p.account_example.isalpha()],
    ids=lambda profile: profile.id,
)
def test_an_account_is_known_by_the_shape_of_the_profiles_example(profile):
    account = profile.account_example.replace("bc", "xy").replace("1", "7")
    found = read(f"{profile.id}, 2 nodes, {account}")
    assert found.spec.account == account
    assert found.notes == (f"Took {account} to be the account.",)


def test_names_come_from_the_catalogue():
    own = built_in()["vista"].model_copy(
        update={"id": "oak", "name": "Big Oak", "aliases": [], "centre": "WOOD"}
    )
    catalogue = Catalogue({"oak": own})
    assert read_sentence("2 Big Oak nodes", catalogue).spec.cluster == "oak"
    assert read_sentence("2 nodes at WOOD", catalogue).spec.cluster == "oak"
    assert read_sentence("2 nodes on Vista", catalogue).spec.cluster is None


def test_a_command_continues_over_lines():
    found = read("torchrun --nnodes 2 \\\n  train.py \\\n  --lr 1e-3\n\nThat, on Polaris.")
    assert (found.spec.cluster, found.spec.nodes) == ("polaris", 2)
    assert found.spec.arguments == ["--lr", "1e-3"]


def test_arguments_stay_text():
    found = read("""train.py --tag "$(touch x); a b" --glob '*.txt' > log.txt""")
    assert found.spec.arguments == ["--tag", "$(touch x); a b", "--glob", "*.txt"]


FRAGMENTS = st.sampled_from(
    [" ".join(phrase) for phrase in PHRASES]
    + [
        *built_in(),
        "TACC",
        "A100",
        "2",
        "4",
        "0",
        "1.5",
        "2x4",
        "1:30",
        "9" * 30,
        "m1234",
        "٣",
        "²",
    ]
    * 15
    + ["a.py", "--nodes", "--lr", "-m", "-l", "args:", "X_Y=1", *"`\"'[](),.\n-=:\0\ud800"] * 15
)
TEXTS = st.text() | st.builds(
    str.join, st.sampled_from([" ", "", "-"]), st.lists(FRAGMENTS, max_size=25)
)


@settings(max_examples=500, deadline=None)
@given(TEXTS)
def test_any_text_gives_a_valid_extraction(text):
    found = read(text)
    assert JobSpec.parse(found.spec.stated()) == found.spec
    for question in found.missing:
        assert getattr(found.spec, question.field) is None


@pytest.mark.parametrize(
    ("text", "field", "values"),
    [
        ("Don't use the debug queue", "queue", "debug"),
        ("anything but debug", "queue", "debug"),
        ("any queue but debug", "queue", "debug"),
        ("any partition other than gpuA100x4", "queue", "gpuA100x4"),
        ("do not put it in the debug queue", "queue", "debug"),
        ("don't send this job to the debug queue", "queue", "debug"),
        ("stay out of the preempt queue", "queue", "preempt"),
        ("the debug queue is off limits", "queue", "debug"),
        ("queue: not debug", "queue", "debug"),
        ("avoid the debug and preempt queues", "queue", "debug,preempt"),
        ("neither debug nor preempt", "queue", "debug,preempt"),
        ("use a non-preemptible queue", "queue", "preempt"),
        ("I don't want to be preempted", "queue", "preempt"),
        ("any GPU but the A100", "gpu_type", "a100"),
        ("exclude the A100 nodes and the A40 nodes", "gpu_type", "a100,a40"),
        ("no A100s, V100s or A40s", "gpu_type", "a100,v100,a40"),
        ("not the 40GB A100s", "gpu_type", "a100 40gb"),
        ("no AMD GPUs", "gpu_type", "amd"),
        ("any cluster but Perlmutter", "cluster", "perlmutter"),
        ("don't charge it to account m1234", "account", "m1234"),
        ("without a container", "container", "*"),
    ],
)
def test_what_is_ruled_out_is_kept_and_not_asked_for(text, field, values):
    found = read(text)
    assert (found.spec.stated(), found.refused) == ({}, {field: tuple(values.split(","))})


@pytest.mark.parametrize(
    "text",
    [
        "I can't get my job on Delta",
        "I can't get the container to run",
        "this is not normal",
        "no debug output",
        "my last job was preempted",
        "any queue but 2 nodes",
        "not the debug queue. Actually, the debug queue",
    ],
)
def test_other_negations_rule_nothing_out(text):
    assert read(text).refused == {}


@pytest.mark.parametrize("first", ["hours: 3", "2h30", "3 hours", "half an hour", "2:30"])
def test_a_corrected_time_keeps_its_unit(first):
    assert read(f"{first}, sorry, 4").spec.walltime_seconds == 4 * 3600


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("do not use anything but the debug queue", {"queue": "debug"}),
        ("why not use the debug queue?", {"queue": "debug"}),
        ("don't use anything other than A100s", {"gpu_type": "a100"}),
        ("no GPUs other than A40s", {"gpu_type": "a40"}),
        ("nothing older than A100", {"gpu_type": "a100"}),
        ("no fewer than 4 nodes", {"nodes": 4}),
        ("don't forget torchrun", {"launcher": "torchrun"}),
        ("don't forget the conda env llm", {"conda_env": "llm"}),
        ("I can't get DDP to work", {"strategy": "ddp"}),
        ("my DDP crashes at start-up", {}),
        ("torchrun fails with a timeout", {}),
        ("my code has not run on AMD GPUs", {}),
    ],
)
def test_a_double_negation_or_a_complaint_is_no_refusal(text, fields):
    found = read(text)
    assert (found.spec.stated(), found.refused) == (fields, {})


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("no torchrun and no conda", "ruled out: launcher torchrun, any conda_env."),
        ("ZeRO-3 without DeepSpeed", "zero3 is DeepSpeed's, which the request rules out"),
        ("it runs out of memory on A40s", "Kept the earlier run's gpu type, a40."),
        ("train.py --sep , --lr 3", "Did not pass ',' after --sep"),
        ("train.py 'out=runs/${seed}'", "${seed} expands on the cluster"),
        ("`train.py --name run_$(date +%s)`", "passed as text"),
    ],
)
def test_what_may_surprise_is_noted(text, said):
    assert any(said in note for note in read(text).notes)


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        ("train.py --sep : --input - --lr 3", ["--sep", ":", "--input", "-", "--lr", "3"]),
        ("train.py --fast - 2 nodes", ["--fast"]),
        ("train.py --glob data/**/*.txt --n 2**20", ["--glob", "data/**/*.txt", "--n", "2**20"]),
        ('train.py --p "a \u2014 b (2) \u00d7 **c**"', ["--p", "a \u2014 b (2) \u00d7 **c**"]),
        ('train.py --p "say \\"hi\\"" --by O\'Neil', ["--p", 'say "hi"', "--by", "O'Neil"]),
        ('train.py --cfg {"a": {"b": 1}} --lr 3', ["--cfg", '{"a": {"b": 1}}', "--lr", "3"]),
        ("`train.py --a 1 -- b -`", ["--a", "1", "--", "b", "-"]),
        (r"`train.py it\'s a\ b 'c'\''d'`", ["it's", "a b", "c'd"]),
        ("`python train.py --x 1; echo done`", ["--x", "1"]),
        ("`train.py --x 1 2>err.log`", ["--x", "1"]),
    ],
)
def test_arguments_arrive_whole(text, arguments):
    assert read(text).spec.arguments == arguments
