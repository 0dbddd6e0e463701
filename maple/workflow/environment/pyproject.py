"""Reading the dependencies in pyproject.toml: the standard's tables, uv's sources and Poetry's."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from maple.config import read_toml
from maple.errors import MapleError, suggest
from maple.workflow.environment.requirements import Reader
from maple.workflow.environment.wanted import LINUX, Package, Source, Wanted

Table = dict[str, Any]
_LISTS = (
    "project.dependencies",
    "tool.poetry.dependencies",
    "tool.setuptools.dynamic.dependencies.file",
)


def declares_dependencies(path: Path) -> bool:
    """Many such files only configure tools."""
    table = read_toml(path)
    return any(_at(table, *place.split(".")) for place in _LISTS)


def add_project(
    wanted: Wanted, folder: Path, extras: Sequence[str], editable: bool, where: str
) -> None:
    """Where its dependencies can be read they are listed, so that none can replace PyTorch."""
    path, target = folder / "pyproject.toml", f"./{wanted.inside(folder, where)}".removesuffix("/.")
    is_known = any(each.target == target for each in wanted.sources)
    expanded = path.is_file() and declares_dependencies(path)
    if not expanded and extras:
        target += f"[{','.join(extras)}]"
    if not is_known:
        wanted.sources.append(Source(target, editable, expanded))
        wanted.needs_workdir = True
        table = read_toml(path) if path.is_file() else {}
        needs = _texts(_at(table, "build-system", "requires") or ["setuptools"], where)
        wanted.build_needs += [Package.named(each, where) for each in needs]
    if expanded and (extras or not is_known):
        add_dependencies(wanted, path, extras)


def read_pyproject(wanted: Wanted, path: Path, extras: Sequence[str]) -> None:
    """A project that names a build system is installed too, as an editable."""
    if "build-system" in (table := read_toml(path)) and _is_package(table):
        add_project(wanted, path.parent, extras, True, path.name)
    else:
        add_dependencies(wanted, path, extras)


def add_dependencies(wanted: Wanted, path: Path, extras: Sequence[str]) -> None:
    where, table = wanted.inside(path, path.name), read_toml(path)
    wanted.requires_python = wanted.requires_python or _python(table)
    reader = Reader(wanted, add_project)
    for name in _dynamic_files(table):
        reader.read_file(path.parent / name, where)
    own = canonicalize_name(str(_at(table, "project", "name") or ""))
    pending = _texts(_at(table, "project", "dependencies") or [], where)
    if not pending:
        pending = list(_from_poetry(_poetry(table), where))
    taken, asked = set[str](), list(extras)
    while pending or asked:
        if not pending:
            if (extra := canonicalize_name(asked.pop(0))) not in taken:
                taken.add(extra)
                pending = _group(table, extra, where, asked)
            continue
        text = pending.pop(0)
        if text.startswith(("-e ", "./")):
            _add_path(wanted, path.parent / text.removeprefix("-e "), text[0] == "-", where)
        elif (package := Package.named(text, where)).name == own and package.requirement:
            asked += sorted(package.requirement.extras)
        else:
            chosen = taken | set(map(canonicalize_name, asked))
            _add_from_source(wanted, package, table, path.parent, where, chosen)


def _add_from_source(
    wanted: Wanted, package: Package, table: Table, folder: Path, where: str, taken: set[str]
) -> None:
    """pip would take a stranger's package of the same name from the index instead."""
    assert package.requirement
    extras, marker = sorted(package.requirement.extras), package.requirement.marker
    source = _source_of(package.name, table, taken)
    if source is None:
        wanted.packages.append(package)
    elif "path" in source:
        path = folder / str(source["path"])
        _add_path(wanted, path, bool(source.get("editable")), where, extras)
    elif "git" in source or "url" in source:
        name = package.name + (f"[{','.join(extras)}]" if extras else "")
        text = f"{name} @ {_url(source)}" + (f" ; {marker}" if marker else "")
        wanted.packages.append(Package.named(text, where))
    elif "index" in source:
        indexes = _at(table, "tool", "uv", "index") or _at(table, "tool", "poetry", "source") or []
        for each in indexes:
            if each.get("name") == source["index"] and "url" in each:
                line = f"--extra-index-url {each['url']}"
                Reader(wanted, add_project).read_line(line, folder, where)
        wanted.packages.append(package)
    else:
        raise MapleError(
            f"{where}: {package.name} comes from a uv workspace, which Maple does not read. "
            "Run `uv export -o requirements.txt`, and name that file."
        )


def _source_of(name: str, table: Table, taken: set[str]) -> Table | None:
    """The first of uv's or Poetry's that holds on Linux, with the extras and groups `taken`."""
    sources = _entries(_at(table, "tool", "uv", "sources"), name)
    groups = (_at(table, "tool", "poetry", "group") or {}).values()
    for listed in (_poetry(table), *(group.get("dependencies") for group in groups)):
        sources += [
            {"index": each["source"], "marker": " and ".join(_markers(each))}
            for each in _entries(listed, name)
            if "source" in each
        ]
    for source in sources:
        only_with = source.get("extra") or source.get("group")
        if (not only_with or canonicalize_name(only_with) in taken) and _may_hold(source):
            return source
    return None


def _entries(by_name: Table | None, name: str) -> list[Table]:
    found = next((v for k, v in (by_name or {}).items() if canonicalize_name(k) == name), None)
    return [e for e in (found if isinstance(found, list) else [found]) if isinstance(e, dict)]


def _may_hold(source: Table) -> bool:
    marker = source.get("marker")
    return not marker or any(
        Marker(marker).evaluate(LINUX | {"platform_machine": machine})
        for machine in ("x86_64", "aarch64")
    )


def _add_path(
    wanted: Wanted, path: Path, editable: bool, where: str, extras: Sequence[str] = ()
) -> None:
    if path.is_dir():
        add_project(wanted, path, extras, editable, where)
    else:
        chosen = f"[{','.join(extras)}]" if extras else ""
        wanted.packages.append(Package(f"./{wanted.inside(path, where)}{chosen}"))
        wanted.needs_workdir = True


def _group(table: Table, name: str, where: str, asked: list[str]) -> list[str]:
    """An extra or a dependency group; the groups that it includes join `asked`."""
    groups: dict[str, Any] = {}
    for key, group in (_at(table, "tool", "poetry", "group") or {}).items():
        groups[key] = list(_from_poetry(group.get("dependencies", {}), where))
    for key, names in (_at(table, "tool", "poetry", "extras") or {}).items():
        chosen = {k: v for k, v in _poetry(table).items() if k in names}
        groups[key] = list(_from_poetry(chosen, where, optional=True))
    groups |= _at(table, "dependency-groups") or {}
    groups |= _at(table, "project", "optional-dependencies") or {}
    groups = {canonicalize_name(key): entries for key, entries in groups.items()}
    if name not in groups:
        hint = suggest(name, groups) if groups else "Leave it out."
        raise MapleError(f"{where} has no extra or group {name!r}. {hint}")
    asked += [each["include-group"] for each in groups[name] if isinstance(each, dict)]
    return _texts([each for each in groups[name] if not isinstance(each, dict)], where)


def _from_poetry(dependencies: Table, where: str, optional: bool = False) -> Iterator[str]:
    for name, value in dependencies.items():
        for each in value if isinstance(value, list) else [value]:
            entry = each if isinstance(each, dict) else {"version": each}
            if name == "python" or (entry.get("optional") and not optional):
                continue
            if "path" in entry:
                yield f"{'-e ' if entry.get('develop') else ''}./{entry['path']}"
                continue
            extras = f"[{','.join(entry['extras'])}]" if entry.get("extras") else ""
            is_direct = "git" in entry or "url" in entry
            version = f" @ {_url(entry)}" if is_direct else _specifier(entry.get("version", "*"))
            markers = _markers(entry)
            yield f"{name}{extras}{version}" + (f" ; {' and '.join(markers)}" if markers else "")


def _markers(entry: Table) -> list[str]:
    markers = [f"({entry['markers']})"] if "markers" in entry else []
    markers += [f"sys_platform == '{entry['platform']}'"] if "platform" in entry else []
    bounds = re.findall(r"([<>=!]+)([\d.*]+)", _specifier(entry.get("python", "*")))
    return markers + [f"python_version {sign} '{number}'" for sign, number in bounds]


def _specifier(constraint: object) -> str:
    """Poetry's carets and tildes as the standard's bounds."""
    parts = []
    for sign, version in re.findall(r"([\^~<>=!]*)\s*(\d[^\s,]*)", str(constraint)):
        numbers = [int(each) for each in re.findall(r"\d+", re.split(r"[^\d.]", version)[0])]
        if sign in ("^", "~"):
            nonzero = next((at for at, each in enumerate(numbers) if each), len(numbers) - 1)
            at = nonzero if sign == "^" else min(1, len(numbers) - 1)
            ceiling = ".".join(map(str, [*numbers[:at], numbers[at] + 1]))
            parts.append(f">={version},<{ceiling}")
        else:
            parts.append(f"{'==' if sign in ('', '=') else sign}{version}")
    # The standard has no `or`, so the newest alternative stands for all.
    return parts[-1] if "|" in str(constraint) and parts else ",".join(parts)


def _url(source: Table) -> str:
    if "git" not in source:
        return str(source["url"])
    revision = source.get("rev") or source.get("tag") or source.get("branch")
    url = re.sub(r"^(?:git\+)?(?:(git@[^:/]+):)?", _git_scheme, str(source["git"]))
    inner = f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
    return f"{url}@{revision}{inner}" if revision else url + inner


def _git_scheme(match: re.Match[str]) -> str:
    return f"git+ssh://{match[1]}/" if match[1] else "git+"


def _python(table: Table) -> str | None:
    stated = _at(table, "project", "requires-python")
    return str(stated or _specifier(_poetry(table).get("python", "*"))) or None


def _is_package(table: Table) -> bool:
    opted_out = (_at(table, "tool", "poetry", "package-mode"), _at(table, "tool", "uv", "package"))
    return False not in opted_out


def _poetry(table: Table) -> Table:
    return dict(_at(table, "tool", "poetry", "dependencies") or {})


def _dynamic_files(table: Table) -> list[str]:
    files = _at(table, "tool", "setuptools", "dynamic", "dependencies", "file") or []
    return [files] if isinstance(files, str) else list(files)


def _texts(entries: object, where: str) -> list[str]:
    if not isinstance(entries, list) or not all(isinstance(each, str) for each in entries):
        raise MapleError(f'{where}: dependencies must be a list of texts, as in ["numpy>=1.26"].')
    return list(entries)


def _at(table: Any, *keys: str) -> Any:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table
