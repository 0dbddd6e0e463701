"""A pose's folders, login environment, Lmod modules and Python environments."""

import json
import os
import shlex
import shutil
import sys
from pathlib import Path

from tests.lab.machine import HERE, PYTHON, UID
from tests.lab.overrides import CONTAINERS, ENVIRONMENT, QUICK_START
from tests.lab.pose import Module

SITE = "/opt/site"
PYTORCH = "/opt/lab/pytorch"
ENTRY_SCRIPTS = ("torchrun", "accelerate", "deepspeed", "ds_report", "pip")
# These are real; every other command of a pose is in stand_ins/.
REAL_COMMANDS = {
    "hydra": {"mpiexec": "/usr/bin/mpiexec.hydra", "mpirun": "/usr/bin/mpiexec.hydra"},
    "openmpi": {"mpiexec": "/usr/bin/mpirun.openmpi", "mpirun": "/usr/bin/mpirun.openmpi"},
}
PROFILE = """\
. /etc/chatter
[ -z "${{PS1-}}" ] || PS1='\\u@\\h:\\w\\$ '
{exports}
if [ -z "${{MODULEPATH-}}" ]; then
    export PATH={site}/bin:/opt/pbs/bin:/usr/local/bin:/usr/bin:/bin
    export LANG=C.UTF-8 MODULEPATH={site}/modulefiles
    export LMOD_SYSTEM_DEFAULT_MODULES=StdEnv LMOD_IGNORE_CACHE=1
    . /usr/share/lmod/lmod/init/bash
    module --initial_load --quiet restore
else
    . /usr/share/lmod/lmod/init/bash
    module refresh
fi
"""
ACTIVATE = """\
deactivate() {{ PATH=${{PATH/"$VIRTUAL_ENV/bin:"/}}; unset VIRTUAL_ENV; unset -f deactivate; }}
export VIRTUAL_ENV={prefix}
export PATH="$VIRTUAL_ENV/bin:$PATH"
"""


def install_pytorch(machine):
    """A Python prefix over the project's own packages. A venv made from it can inherit them."""
    binary = machine.folder(f"{PYTORCH}/bin") / PYTHON
    shutil.copy(f"/usr/bin/{PYTHON}", binary)
    machine.link(f"{PYTORCH}/lib/{PYTHON}", f"/usr/lib/{PYTHON}")
    machine.write(
        f"{PYTORCH}/lib/python3/dist-packages/lab.pth",
        f"/opt/lab/packages\nimport os; os.environ.update({ENVIRONMENT!r})\n{QUICK_START}\n",
    )
    _fill_bin(machine, PYTORCH, "pytorch")


def furnish(machine, pose):
    user, software = pose.user, pose.software
    for folder in [user.home, user.workdir, *pose.folders]:
        machine.folder(Path(folder).parent)
        os.chown(machine.folder(folder), UID, UID)
    for folder in pose.site_folders:
        machine.folder(folder)
    for link, target in pose.links.items():
        # Relative, so that it leads to the same place when seen from the host.
        machine.link(link, os.path.relpath(target, Path(link).parent))
    for image in software.images:
        machine.write(image, "A stand-in for a container image that holds PyTorch.\n")
    exports = "\n".join(f"export {name}={shlex.quote(text)}" for name, text in pose.env.items())
    machine.write("/etc/profile", PROFILE.format(exports=exports, site=SITE))
    machine.write(f"{SITE}/pose.json", pose.model_dump_json())
    _link_commands(machine, f"{SITE}/bin", software.commands)
    if any(kind.gpu_model for kind in pose.nodes.values()):
        _link_commands(machine, "/opt/lab/local/bin", ["nvidia-smi"])
    _write_modules(machine, software)
    if user.venv:
        _environment(machine, user.venv, "pytorch")
        machine.write(f"{user.venv}/bin/activate", ACTIVATE.format(prefix=user.venv))
    for prefix in filter(None, [user.conda_env, *software.conda_envs]):
        _environment(machine, prefix, "pytorch")
        machine.folder(f"{prefix}/conda-meta")


def _write_modules(machine, software):
    inert = [
        Module(name=name, tree=tree) for tree, names in software.inert.items() for name in names
    ]
    for module in [*inert, *software.modules, Module(name="StdEnv", loads=software.at_login)]:
        file = Path(module.tree or f"{SITE}/modulefiles", f"{module.name}.lua")
        lines = [
            f"{function}({', '.join(map(json.dumps, arguments))})\n"
            for function, *arguments in _module_calls(machine, module)
        ]
        machine.write(file, f'whatis("{module.name}")\n' + "".join(lines))
        if module.default:
            machine.link(file.with_name("default"), file.name)


def _module_calls(machine, module):
    """Installs what the module provides, and yields the Lmod calls that expose it."""
    prefix = f"{SITE}/apps{module.tree}/{module.name}"
    yield from (("prereq", name) for name in module.needs)
    yield from (("setenv", name, value) for name, value in module.env.items())
    if module.opens:
        yield "prepend_path", "MODULEPATH", module.opens
    yield from (("load", name) for name in module.loads)
    if module.python:
        _environment(machine, prefix, module.python)
    if module.python or module.commands:
        _link_commands(machine, f"{prefix}/bin", module.commands)
        yield "prepend_path", "PATH", f"{prefix}/bin"
    if module.conda:
        _install_conda(machine, prefix, module.conda)
        yield "prepend_path", "PATH", f"{prefix}/condabin"
        yield "setenv", "CONDA_EXE", f"{prefix}/bin/conda"
        yield "set_shell_function", "conda", '. /opt/lab/stand_ins/conda-function "$@"', ""


def _install_conda(machine, prefix, holding):
    _environment(machine, prefix, holding)
    machine.folder(f"{prefix}/conda-meta")
    hook = (
        f"export CONDA_EXE={prefix}/bin/conda\n"
        'conda() { . /opt/lab/stand_ins/conda-function "$@"; }\n'
    )
    machine.write(f"{prefix}/etc/profile.d/conda.sh", hook)
    machine.write(f"{prefix}/bin/activate", f'{hook}conda activate "$@"\n')
    for folder in ("bin", "condabin"):
        machine.link(f"{prefix}/{folder}/conda", "/opt/lab/stand_ins/conda")


def _environment(machine, prefix, holding):
    base = PYTORCH if holding == "pytorch" else "/usr"
    machine.write(
        f"{prefix}/pyvenv.cfg", f"home = {base}/bin\ninclude-system-site-packages = true\n"
    )
    machine.link(f"{prefix}/bin/{PYTHON}", f"{base}/bin/{PYTHON}")
    _fill_bin(machine, prefix, holding)


def _fill_bin(machine, prefix, holding):
    for name in ("python", "python3"):
        machine.link(f"{prefix}/bin/{name}", PYTHON)
    for name in ENTRY_SCRIPTS if holding == "pytorch" else ():
        script = Path(sys.executable).with_name(name)
        if script.exists():
            body = script.read_text(encoding="utf-8").partition("\n")[2]
            machine.write(f"{prefix}/bin/{name}", f"#!{prefix}/bin/python\n{body}", 0o755)


def _stand_in(command):
    name = "container" if command in CONTAINERS else command
    suffix = ".py" if (HERE / "stand_ins" / f"{name}.py").exists() else ""
    return f"/opt/lab/stand_ins/{name}{suffix}"


def _link_commands(machine, folder, commands):
    for command in commands:
        links = REAL_COMMANDS.get(command, {command: _stand_in(command)})
        for name, target in links.items():
            machine.link(f"{folder}/{name}", target)
