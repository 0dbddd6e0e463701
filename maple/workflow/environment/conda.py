"""Reading conda's environment.yml, and spelling its packages for conda or for pip."""

import re
from pathlib import Path

import yaml

from maple.errors import MapleError, pasted_mark
from maple.workflow.environment.pyproject import add_project
from maple.workflow.environment.requirements import Reader
from maple.workflow.environment.wanted import CondaPackage, Package, Wanted, refuse_secret

_BOUND = r"[<>=!~]*\s*[\d*][\w.*+!]*+"
_SPEC = re.compile(
    r"(?:(?P<channel>[\w.:/-]+)::)?(?P<name>[\w.-]+)\s*"
    rf"(?P<version>(?:{_BOUND}(?:\s*(?:[,|]\s*|(?=[<>])){_BOUND})*)?)"
    r"(?:[= ]\s*(?P<build>[\w.*+]+))?"
)
_ON_PYPI = {
    "pytorch": "torch", "pytorch-gpu": "torch", "pytorch-cpu": "torch", "torchtriton": "triton",
    "opencv": "opencv-python-headless", "py-opencv": "opencv-python-headless",
    "matplotlib-base": "matplotlib", "seaborn-base": "seaborn", "dask-core": "dask",
    "pytables": "tables", "msgpack-python": "msgpack", "python-graphviz": "graphviz",
    "brotli-python": "brotli", "python-xxhash": "xxhash", "python-tzdata": "tzdata",
    "python-fastjsonschema": "fastjsonschema", "pyqt": "PyQt5", "pyg": "torch-geometric",
    "ruamel_yaml": "ruamel.yaml", "py-xgboost": "xgboost", "python-lmdb": "lmdb",
}  # fmt: skip
_TORCH = ("torch", "torchvision", "torchaudio", "triton")
# What Python, PyTorch's wheels or conda's solver bring by themselves, on any platform.
_IMPLIED = re.compile(
    r"_.*|pip|python_abi|cpuonly|pytorch-(cuda|mutex)|cuda|cuda-.*|cudatoolkit.*|cudnn|nccl|blas"
    r"|mkl([-_].*)?|intel-openmp|llvm-openmp|numpy-base|lib(?!rosa|cst|clang|tmux).*|ld_impl.*"
    r"|ca-certificates|openssl|ncurses|readline|sqlite|tk|xz|zlib|zstd|bzip2|tzdata|vc|vs20.*|ucrt"
)
# Programs and libraries whose names on PyPI are absent, or a stranger's.
_NATIVE = re.compile(
    r"ffmpeg|sox|git(-lfs)?|g(cc|xx|fortran)(_.*)?|.*compilers?|make|openmpi|mpich|hdf5|nodejs"
    r"|rust|go|graphviz|jpeg|openjdk|boost.*|eigen|curl|wget|tmux|htop|conda|mamba|r-.*"
    r"|freetype|fontconfig|icu|lcms2|lerc|giflib|gmp|gnutls|nettle|lame|openh264|openjpeg|x26[45]"
    r"|lz4-c|mpc|mpfr|tbb|yaml|zeromq|expat|pcre2?|dbus|glib|gst.*|qt[\d-].*|qt|krb5|c-ares|keyutils"
    r"|xorg-.*|aws-(c|crt|sdk)-.*|aws-checksums|brotli-bin|snappy|re2|orc|gflags|glog|.*-cpp"
)
_GPU_CHANNELS = re.compile(r"(pytorch|nvidia)(-nightly|/.*)?|nodefaults")


def read_conda_file(wanted: Wanted, path: Path) -> None:
    where = wanted.inside(path, path.name)
    text = wanted.read(path, where)
    try:
        document = yaml.safe_load(text)
    except yaml.YAMLError as error:
        said = " ".join(str(getattr(error, "problem", "")).split())
        line = getattr(getattr(error, "problem_mark", None), "line", 0) + 1
        cure = pasted_mark("".join(text.split("\n")[line - 1 : line])) or "Mend it."
        raise MapleError(f"{where}, line {line} is not valid YAML: {said}. {cure}") from None
    entries = document.get("dependencies") if isinstance(document, dict) else None
    if not isinstance(entries, list):
        cure = pasted_mark(str(entries)) or "Name a conda environment file."
        raise MapleError(f"{where} has no `dependencies` list. {cure}")
    channels = document.get("channels") or []
    for channel in map(str, channels if isinstance(channels, list) else [channels]):
        _add_channel(wanted, channel, where)
    if document.get("variables"):
        wanted.notes.append(f"Warning: the variables of {where} are not set. Give them in `env`.")
    reader = Reader(wanted, add_project)
    for entry in filter(None, entries):
        if not isinstance(entry, dict):
            _add(wanted, str(entry), where)
        elif list(entry) == ["pip"] and isinstance(entry["pip"], list | None):
            for line in filter(None, entry["pip"] or []):
                reader.read_line(str(line).strip(), path.parent, where)
        else:
            raise MapleError(f"{where}: only `- pip:` may hold a list of its own. Mend the others.")


def _add_channel(wanted: Wanted, channel: str, where: str) -> None:
    refuse_secret(channel, where)
    if re.search(r"/t/[^/]+", channel) or not re.fullmatch(r"\w[\w.:/@-]*", channel):
        cure = pasted_mark(channel) or "Name it plainly."
        raise MapleError(f"{where} has a channel with a token or odd marks. {cure}")
    if not _GPU_CHANNELS.fullmatch(channel) and channel not in wanted.channels:
        wanted.channels.append(channel)


def _add(wanted: Wanted, text: str, where: str) -> None:
    refuse_secret(text, where)
    if not (found := _SPEC.fullmatch(text.strip())):
        cure = pasted_mark(text) or "Write it as numpy=1.26."
        raise MapleError(f"{where}: {text[:80]!r} is not a conda package. {cure}")
    version = re.sub(r"(?<=[\w*])(?=[<>])", ",", re.sub(r"\s", "", found["version"]))
    version = f"={version}" if version[:1].isdigit() else version
    package = CondaPackage(found["name"].lower(), version, found["build"] or "")
    if found["channel"]:
        _add_channel(wanted, found["channel"], where)
    if package.name == "python":
        exact = re.fullmatch(r"==?(3\.\d+)[\d.*]*", version)
        wanted.conda_python = exact[1] if exact else None
        wanted.requires_python = None if exact else _for_pip(version) or None
    elif _ON_PYPI.get(package.name, package.name) in _TORCH:
        # PyTorch no longer publishes conda packages.
        wanted.packages.append(as_pip_package(package, where))
    elif not _IMPLIED.fullmatch(package.name):
        wanted.conda.append(package)


def is_native(package: CondaPackage) -> bool:
    """Whether pip cannot install it. An exported Python package has `py` in its build."""
    return bool(_NATIVE.fullmatch(package.name) or (package.build and "py" not in package.build))


def as_conda_spec(package: CondaPackage) -> str:
    """A build is for one platform, as is an exported native package's version."""
    return package.name + ("" if package.build and is_native(package) else package.version)


def as_pip_package(package: CondaPackage, where: str) -> Package:
    return Package.named(
        _ON_PYPI.get(package.name, package.name) + _for_pip(package.version), where
    )


def _for_pip(version: str) -> str:
    parts = []
    for sign, number in re.findall(r"([<>=!~]*)(\d[\w.*+!]*)", version.rpartition("|")[2]):
        plain = number.rstrip(".*")
        if sign in ("", "=") or (sign in ("==", "!=") and plain != number):
            suffix = ".*" if re.fullmatch(r"[\d.]+", plain) else ""
            parts.append(f"{'!=' if sign == '!=' else '=='}{plain}{suffix}")
        else:
            parts.append(sign + plain)
    return ",".join(parts)
