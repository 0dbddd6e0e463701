"""Sorting what a project wants into the files that pip is given, with PyTorch set apart."""

import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.specifiers import SpecifierSet

from maple.clusters.profile import NodeType
from maple.verify.judge import listed
from maple.workflow.environment.builds import choose_torch, suits
from maple.workflow.environment.conda import as_conda_spec, as_pip_package, is_native
from maple.workflow.environment.wanted import LINUX, Package, Wanted

# Released together, and each built against the other.
_TORCH = ("torch", "torchvision", "torchaudio")
# What a build of PyTorch brings with it, and `pip freeze` lists.
_BROUGHT = re.compile(
    r"(pytorch-)?triton(-rocm|-xpu)?|cuda-(bindings|toolkit|pathfinder)"
    r"|nvidia-(cu(blas|da-\w+|dnn|fft|file|rand|solver|sparse|sparselt)|nccl|nv(jitlink|tx|shmem))"
    r"(-cu\d+)?"
)
_OTHER_SYSTEMS = re.compile(r"pywin32|pypiwin32|pywinpty|pyobjc(-.*)?|pkg-resources")
# Their builds import the installed PyTorch, which pip's isolation hides.
_COMPILED = re.compile(
    r"flash-attn(-3)?|apex|transformer-engine(-torch)?|mamba-ssm|causal-conv1d|detectron2"
    r"|pytorch3d|torch-(scatter|sparse|cluster|spline-conv)|grouped-gemm|natten"
)
_FOR_CUDA = re.compile(
    r"flash-attn.*|apex|xformers|transformer-engine.*|cupy-cuda.*|faiss-gpu.*|tensorrt.*|pycuda"
)
_TORCH_INDEX = re.compile(r"https?://download\.pytorch\.org/whl/?(?:nightly/|test/)?([\w.]*)")


@dataclass
class Installation:
    """Each text is a requirements file, and is empty if pip need not be run for it."""

    torch: str = ""
    packages: str = ""
    compiled: str = ""
    constraints: str = ""
    # The options that every one of pip's runs needs.
    options: str = ""
    conda: list[str] = field(default_factory=list)
    # What the project asked of PyTorch's packages that the centre's stand in for.
    overruled: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def is_offline(wanted: Wanted) -> bool:
    return ("--no-index", "") in wanted.options


def installation_of(
    wanted: Wanted, node: NodeType, *, own_torch: bool, with_conda: bool
) -> Installation:
    """Raises MapleError if no build of the PyTorch that is asked for runs on the node."""
    result = Installation()
    packages = [*wanted.packages, *_from_conda(wanted, with_conda, result)]
    packages = _without_strays(packages, result)
    pinned = [each for each in (*packages, *wanted.constraints) if each.name in _TORCH]
    versions = _versions(each for each in pinned if _applies(each, node))
    named = [name for name in _TORCH if name == "torch" or name in {p.name for p in packages}]
    options = [each for each in dict.fromkeys(wanted.options) if not _TORCH_INDEX.match(each[1])]
    rest = [each for each in packages if each.name not in _TORCH]
    hashed = any(option.startswith("--hash") for each in rest for option in each.options)
    if own_torch:
        result.torch = _own_torch(wanted, node, named, versions, pinned, result)
    else:
        result.overruled = {name: str(each) for name, each in versions.items() if each}
        # pip finds these satisfied, or else takes the release that goes with the centre's torch.
        result.torch = _lines(named[1:])
        if len(options) < len(set(wanted.options)):
            result.notes.append("PyTorch's own index is not used under the centre's PyTorch.")
        if asked := [name + version for name, version in result.overruled.items()]:
            result.notes.append(
                f"The centre's PyTorch stands in for {listed(asked)}. For exactly that, build with "
                "--own-torch, which goes without the centre's tuning."
            )
    if node.vendor in ("amd", "intel") and (cuda := _matching(rest, _FOR_CUDA)):
        result.notes.append(
            f"Warning: PyPI has only CUDA builds of {listed(p.name for p in cuda)}, which do not "
            f"run on {node.gpu} GPUs. Remove them, or name {node.vendor.upper()}'s own builds."
        )
    # Where every package is hashed, pip must see them all in one run.
    compiled = [] if hashed else _matching(rest, _COMPILED)
    result.packages = _lines(each.line for each in rest if each not in compiled)
    result.compiled = _lines(each.line for each in compiled)
    result.constraints = _lines(
        each.line
        for each in wanted.constraints
        if each.name not in _TORCH and not _BROUGHT.fullmatch(each.name)
    )
    # pip asks for hashes as soon as it sees one; the switch would also bar local projects.
    result.options = _option_lines(each for each in options if each[0] != "--require-hashes")
    if ("--require-hashes", "") in options and result.packages:
        result.packages = f"--require-hashes\n{result.packages}"
    return result


def _own_torch(
    wanted: Wanted,
    node: NodeType,
    names: list[str],
    versions: dict[str, SpecifierSet],
    pinned: list[Package],
    result: Installation,
) -> str:
    if any(each.options for each in pinned):
        result.notes.append(
            "Warning: PyTorch and what it needs are installed without checking hashes, since the "
            "build for these GPUs may be another file than the locked one."
        )
    files = {each.name: each.text for each in pinned if each.text.startswith(("./", "/"))}
    if is_offline(wanted) or "torch" in files:
        return _lines(files.get(name) or name + str(versions.get(name, "")) for name in names)
    indexes = {
        found[0]: found[1]
        for _, value in wanted.options
        if (found := _TORCH_INDEX.match(value)) and found[1] and not found[1].endswith(".html")
    }
    for package in pinned:
        if _applies(package, node) and (
            tag := re.search(r"(?:\+|%2B)([a-z]+[\d.]*)", package.text)
        ):
            indexes.setdefault(f"https://download.pytorch.org/whl/{tag[1]}", tag[1])
    release = versions.get("torch", SpecifierSet())
    own = next((index for index, tag in indexes.items() if suits(tag, node, release)), None)
    if indexes and not own:
        result.notes.append(
            f"Warning: the project's {listed(indexes.values())} build of PyTorch cannot drive "
            f"{node.gpu} GPUs on {node.arch}, so another is installed."
        )
    choice = choose_torch(node, release, own)
    result.notes += [choice.note] if choice.note else []
    if any("://" in each.text for each in pinned):
        result.notes.append("Warning: PyTorch comes from an index, not from the project's URL.")
    stated = {name: str(each) for name, each in versions.items() if each}
    if choice.version and not stated.keys() - {"torch"}:
        stated["torch"] = choice.version
    index = [f"--index-url {choice.index}"] if choice.index else []
    index += ["--pre"] if "/nightly/" in (choice.index or "") else []
    return _lines([*index, *(name + stated.get(name, "") for name in names)])


def _from_conda(wanted: Wanted, with_conda: bool, result: Installation) -> list[Package]:
    if with_conda:
        result.conda = [as_conda_spec(each) for each in wanted.conda]
        return []
    if native := [each.name for each in wanted.conda if is_native(each)]:
        result.notes.append(
            f"Warning: pip cannot install {listed(native)} of {wanted.origin}, so they are left "
            "out. Load modules for them or, where the centre has conda, build with --own-torch."
        )
    packages = [as_pip_package(each, wanted.origin) for each in wanted.conda if not is_native(each)]
    if packages:
        result.notes.append(f"The conda packages of {wanted.origin} are installed with pip.")
    return packages


def _without_strays(packages: list[Package], result: Installation) -> list[Package]:
    brought, foreign = _matching(packages, _BROUGHT), _matching(packages, _OTHER_SYSTEMS)
    for strays, why in ((brought, "PyTorch brings its own"), (foreign, "they are not for Linux")):
        if strays:
            result.notes.append(f"Left out, since {why}: {listed(p.name for p in strays)}.")
    return [each for each in packages if each not in (*brought, *foreign)]


def _versions(packages: Iterable[Package]) -> dict[str, SpecifierSet]:
    """Without tags such as `+cu121`, which choose the build and not the release."""
    versions: dict[str, SpecifierSet] = {}
    for package in packages:
        assert package.requirement
        wheel = re.search(r"/\w+-(\d[\d.]*\d)[^/]*\.whl", package.text)
        plain = re.sub(r"\+[\w.]+", "", str(package.requirement.specifier))
        both = versions.get(package.name, SpecifierSet()) & (f"=={wheel[1]}" if wheel else plain)
        versions[package.name] = both
    return versions


def _applies(package: Package, node: NodeType) -> bool:
    marker = package.requirement.marker if package.requirement else None
    cluster = LINUX | {"platform_machine": node.arch}
    try:
        return not marker or marker.evaluate({} if node.vendor == "any" else cluster)
    except (UndefinedComparison, UndefinedEnvironmentName):
        return True


def _matching(packages: list[Package], pattern: re.Pattern[str]) -> list[Package]:
    return [each for each in packages if pattern.fullmatch(each.name)]


def _option_lines(options: Iterable[tuple[str, str]]) -> str:
    # pip would take `.` for the folder that its own file is in.
    spelt = (
        (flag, "${PWD}" if re.fullmatch(r"\.(/\.?)*", value) else value) for flag, value in options
    )
    return _lines(f"{flag} {shlex.quote(value)}" if value else flag for flag, value in spelt)


def _lines(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in dict.fromkeys(lines))
