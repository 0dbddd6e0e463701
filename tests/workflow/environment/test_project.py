"""Reading requirements.txt, pyproject.toml and environment.yml."""

import re

import pytest

from maple.clusters.catalogue import built_in
from maple.errors import MapleError
from maple.workflow.environment.packages import installation_of
from maple.workflow.environment.project import read_project, requirements_file
from maple.workflow.environment.wanted import Source

A100 = next(iter(built_in()["delta"].node_types.values()))


@pytest.fixture
def read(tmp_path):
    def read(files, named="", **options):
        for name, text in files.items():
            path = tmp_path / "project" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_project(tmp_path / "project" / named, **options)

    return read


def for_pip(wanted, own_torch=False, with_conda=False):
    return installation_of(wanted, A100, own_torch=own_torch, with_conda=with_conda)


def test_includes_constraints_hashes_options_and_markers_reach_pip(read):
    files = {
        "requirements/train.txt": """# the training set
-r base.txt
-c../limits.txt
--extra-index-url=https://${USER_NAME}:${TOKEN}@example.org/simple
-f wheels
timm==1.0.9 \\
    --hash=sha256:aa \\
    --hash sha256:bb  # why
uvloop ; sys_platform != "win32"
git+https://example.org/a/b.git@v1#egg=b
-e git+https://example.org/a/c.git#egg=c
wheels/d-1.0-py3-none-any.whl
""",
        "requirements/base.txt": "-r train.txt\nnumpy>=1.26,<3\n",
        "limits.txt": "scipy<2\ntorch==2.1.0\n",
    }
    wanted = read(files, "requirements/train.txt")
    result = for_pip(wanted)
    assert result.packages.splitlines() == [
        "numpy>=1.26,<3",
        "timm==1.0.9 --hash=sha256:aa --hash=sha256:bb",
        'uvloop ; sys_platform != "win32"',
        "git+https://example.org/a/b.git@v1#egg=b",
        "./wheels/d-1.0-py3-none-any.whl",
    ]
    assert (result.constraints, result.overruled) == ("scipy<2\n", {"torch": "==2.1.0"})
    assert result.options.splitlines() == [
        "--extra-index-url 'https://${USER_NAME}:${TOKEN}@example.org/simple'",
        "--find-links ./wheels",
    ]
    assert wanted.sources == [Source("git+https://example.org/a/c.git#egg=c", editable=True)]


def test_a_freeze_from_a_windows_laptop_loses_what_cannot_work(read):
    lines = (
        "certifi @ file:///C:/b/abs_35d7n66oz9/croot/certifi_1707229248467/work/certifi",
        *("pywin32==306", "nvidia-cudnn-cu12==9.1.0.70", "nvidia-ml-py==12.5", "triton==3.0.0"),
        *("Torch==2.4.0+cpu", "torchvision==0.19.0+cpu", "torchmetrics==1.4"),
    )
    wanted = read({"requirements.txt": "\r\n".join(lines).encode("utf-16")})
    on_top, own = for_pip(wanted), for_pip(wanted, own_torch=True)
    kept = ["certifi", "nvidia-ml-py==12.5", "torchmetrics==1.4"]
    assert (on_top.packages.split(), own.packages.split()) == (kept, kept)
    assert on_top.torch == "torchvision\n"
    assert own.torch.split()[1:] == [
        "https://download.pytorch.org/whl/cu124",
        "torch==2.4.0",
        "torchvision==0.19.0",
    ]
    said = " ".join(own.notes)
    assert all(word in said for word in ("pywin32", "triton", "cudnn", "cpu build"))


def test_the_torch_of_another_platform_is_ignored(read):
    text = "torch==2.2.2; sys_platform == 'darwin'\ntorch==2.6.0; sys_platform == 'linux'\n"
    assert for_pip(read({"requirements.txt": text}), True).torch.endswith("\ntorch==2.6.0\n")


def test_a_wheel_of_torch_in_the_project_is_known_for_what_it_is(read):
    wanted = read({"requirements.txt": "wheels/torch-2.7.0-cp311-cp311-linux_aarch64.whl"})
    assert for_pip(wanted, True).torch == "./wheels/torch-2.7.0-cp311-cp311-linux_aarch64.whl\n"
    assert (for_pip(wanted).packages, for_pip(wanted).overruled) == ("", {"torch": "==2.7.0"})


PYPROJECT = """
[build-system]
requires = ["hatchling"]
[project]
name = "My_Model"
requires-python = ">=3.10"
dependencies = ["torch==2.3.1", "einops", "inner"]
[project.optional-dependencies]
fast = ["flash-attn"]
all = ["my-model[fast]", "wandb"]
[dependency-groups]
test = ["pytest"]
dev = [{ include-group = "test" }]
[tool.uv.sources]
inner = { git = "https://example.org/inner.git", tag = "v2" }
"""


@pytest.mark.parametrize("named", ["pyproject.toml", "requirements.txt"])
def test_a_projects_own_dependencies_cannot_replace_torch(read, named):
    files = {"pyproject.toml": PYPROJECT, "requirements.txt": "-e .[all,dev]"}
    wanted = read(files, named, extras=["all", "dev"] if named.endswith("toml") else [])
    result = for_pip(wanted)
    inner = "inner @ git+https://example.org/inner.git@v2"
    assert result.packages.splitlines() == ["einops", inner, "wandb", "pytest"]
    assert (result.compiled, wanted.requires_python) == ("flash-attn\n", ">=3.10")
    assert wanted.sources == [Source(".", editable=True, expanded=True)]


def test_poetrys_constraints(read):
    text = """[tool.poetry.dependencies]
python = "^3.10"
a = "^0.2.3"
b = "~1.4"
c = { version = "2.0.1", extras = ["x"], python = "<3.12" }
d = "*"
e = { version = "1", optional = true }
"""
    wanted = read({"pyproject.toml": text})
    assert (wanted.requires_python, for_pip(wanted).packages.splitlines()) == (
        ">=3.10,<4",
        ["a>=0.2.3,<0.3", "b>=1.4,<1.5", "c[x]==2.0.1 ; python_version < '3.12'", "d"],
    )


CONDA = """name: old
channels: [pytorch, nvidia, bioconda]
dependencies:
  - _libgcc_mutex=0.1=main
  - python=3.10.12=h955ad1f_0
  - pytorch=2.1.0=py3.10_cuda12.1_cudnn8.9.2_0
  - pytorch-cuda=12.1
  - conda-forge::numpy>=1.24,<2
  - opencv 4.8.*
  - freetype=2.12.1=h4a9f257_0
  - ffmpeg
  - pip
  - pip:
      - -r requirements.txt
"""


def test_a_conda_file_for_pip_and_for_conda(read):
    wanted = read({"environment.yml": CONDA, "requirements.txt": "timm"})
    result = for_pip(wanted)
    assert result.packages.split() == ["timm", "numpy>=1.24,<2", "opencv-python-headless==4.8.*"]
    assert "cannot install freetype, ffmpeg" in result.notes[0]
    result = for_pip(wanted, own_torch=True, with_conda=True)
    assert result.conda == ["numpy>=1.24,<2", "opencv=4.8.*", "freetype", "ffmpeg"]
    assert result.torch.split()[1:] == ["https://download.pytorch.org/whl/cu121", "torch==2.1.0.*"]
    assert (wanted.conda_python, wanted.channels) == ("3.10", ["bioconda", "conda-forge"])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("requirements.txt", '--pre\nnumpy >= 1.26 ; os_name == "posix"\n'),
        ("environment.yml", 'dependencies:\n  - numpy\n  - pip:\n    - "einops>=0.7"\n'),
    ],
)
def test_a_file_pasted_from_a_web_page_reads_as_the_clean_one(read, name, text):
    pasted = (
        re.sub('"(.*)"', "\u201c\\1\u201d", text).replace(" ", "\u00a0").replace("--", "\u2013")
    )
    assert read({name: pasted.replace("\n", "\r\n").encode("utf-16")}) == read({name: text})


def test_a_pyproject_that_only_configures_tools_is_no_list(tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.ruff]\n")
    assert requirements_file(tmp_path) is None


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("requirements.txt", "a\nnumpy=1.2", "line 2: 'numpy=1.2' is not a requirement. Write =="),
        ("requirements.txt", "-r absent.txt", "line 1: cannot read"),
        ("requirements.txt", "-r ../other.txt", "outside the project's folder"),
        ("requirements.txt", "--index-ur x", "Did you mean '--index-url'"),
        ("requirements.txt", "-i https://me:hunter2@example.org", "password or token"),
        ("requirements.txt", "git+https://hunter2@example.org/a.git", "password or token"),
        ("environment.yml", "dependencies:\n\t- a", "line 2 is not valid YAML"),
        ("environment.yml", "dependencies: ['a; touch marker']", "not a conda package"),
        ("requirements.txt", "scikit\u2011learn", "line 1: .* typographic dash"),
        ("requirements.txt", "numpy\u22651.26", "look-alike of a plain character"),
        ("requirements.txt", "numpy".encode("utf-16-le"), "Save it as UTF-8"),
        ("environment.yml", "dependencies:\n  \u2013 numpy", "typographic dash"),
        ("environment.yml", "name: x", "no `dependencies`"),
        ("pyproject.toml", "[project]\ndependencies = 'a'", "must be a list"),
        ("pyproject.toml", "[tool.poetry]\ndependencies = 3", "not laid out"),
        ("train.py", "", "has no requirements.txt"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(read, name, text, complaint):
    with pytest.raises(MapleError, match=complaint) as refusal:
        read({name: text})
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("line", "spec"),
    [
        ("fonts-conda-forge=1=0", "fonts-conda-forge"),
        ("numpy=1.26.4=py310_0", "numpy=1.26.4"),
        ("numpy 1.26.4 py310_0", "numpy=1.26.4"),
        ("numpy >=1.24, <2", "numpy>=1.24,<2"),
        ("numpy >=1.24 <2", "numpy>=1.24,<2"),
    ],
)
def test_a_conda_build_is_not_taken_for_a_version(read, line, spec):
    wanted = read({"environment.yml": f"dependencies:\n  - {line}\n"})
    assert for_pip(wanted, own_torch=True, with_conda=True).conda == [spec]


def test_a_long_version_that_is_malformed_is_refused_at_once(read):
    with pytest.raises(MapleError, match="not a conda package"):
        read({"environment.yml": f"dependencies:\n  - a={'1' * 60}?\n"})


UV = """[project]
name = "p"
dependencies = ["torch", "inner[fast] ; python_version >= '3.10'"]
optional-dependencies = { old = [] }
[tool.uv]
index = [
  { name = "cpu", url = "https://download.pytorch.org/whl/cpu" },
  { name = "old", url = "https://download.pytorch.org/whl/cu118" },
  { name = "new", url = "https://download.pytorch.org/whl/cu128" },
]
[tool.uv.sources]
inner = { git = "https://example.org/i.git" }
torch = [
  { index = "cpu", marker = "sys_platform != 'linux'" },
  { index = "old", extra = "old" },
  { index = "new", marker = "sys_platform == 'linux'" },
]
"""


@pytest.mark.parametrize(("extras", "tag"), [([], "cu128"), (["old"], "cu118")])
def test_uvs_source_for_linux_is_taken_with_the_packages_extras(read, extras, tag):
    result = for_pip(read({"pyproject.toml": UV}, extras=extras), own_torch=True)
    assert result.torch.split()[1].endswith(tag) and not result.notes
    inner = 'inner[fast] @ git+https://example.org/i.git ; python_version >= "3.10"'
    assert result.packages == f"{inner}\n"


def test_poetrys_source_is_given_to_pip(read):
    text = """[tool.poetry]
dependencies = { ours = { version = "1", source = "lab" } }
source = [{ name = "lab", url = "https://example.org/simple" }]
"""
    options = for_pip(read({"pyproject.toml": text})).options
    assert options == "--extra-index-url https://example.org/simple\n"
