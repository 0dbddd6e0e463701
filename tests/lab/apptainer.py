"""The real Apptainer in the stand-in's place, and an image that is built from local files."""

from contextlib import contextmanager

import pytest

from tests.lab.machine import APPTAINER, PYTHON
from tests.lab.overrides import QUICK_START

REAL = "/opt/lab/boot/apptainer"
STAND_IN = "/opt/lab/stand_ins/container.py"
# The image has a Python of its own, and finds PyTorch here, since a copy would take gigabytes.
PACKAGES = "/opt/lab/packages:/packages:ro"
_BUILD = rf"""
set -e
root=$(mktemp -d)
cd "$root"
mkdir -p usr/bin usr/lib usr/lib64 etc tmp .singularity.d/env
ln -s usr/bin usr/lib usr/lib64 .
programs=$(echo /usr/bin/{{bash,sh,env,cat,ls,mkdir,uname,{PYTHON}}})
cp -L $programs usr/bin
ln -s {PYTHON} usr/bin/python
tar -C / -c --exclude=test --exclude='config-*' usr/lib/{PYTHON} | tar -x
libraries=$(echo /usr/lib/*-linux-gnu/lib{{stdc++.so.6,dl.so.2,rt.so.1,pthread.so.0,util.so.1}})
needed=$(ldd $programs $libraries usr/lib/{PYTHON}/lib-dynload/*.so | grep -oP '/\S+(?= \()')
cp -L --parents $(printf '%s\n' $libraries $needed | sed 's,^/lib,/usr/lib,' | sort -u) .
mkdir -p usr/lib/python3/dist-packages
printf '/packages\n{QUICK_START}\n' > usr/lib/python3/dist-packages/lab.pth
printf '#!/bin/sh\nexec python -m torch.distributed.run "$@"\n' > usr/bin/torchrun
chmod 755 . usr/bin/torchrun
cp /etc/passwd /etc/group etc
echo "built in the lab" > etc/image-release
echo "export OMP_NUM_THREADS=1 FROM_IMAGE=yes" > .singularity.d/env/90-environment.sh
cd /
{REAL} --silent build --force --mksquashfs-args '-comp lz4' "$1" "$root"
rm -r "$root"
"""

needed = pytest.mark.skipif(
    not (APPTAINER / "bin" / "apptainer").exists(),
    reason="the lab needs Apptainer: run `scripts/install-lab`",
)


@contextmanager
def real(lab):
    """Every `apptainer` and `singularity` of the pose is the real Apptainer, for a while."""
    found = lab.admin(f"find /opt/site -lname {STAND_IN} ! -name shifter ! -name podman-hpc")
    links = " ".join(found.split())
    lab.admin(f'for link in {links}; do ln -sf {REAL} "$link"; done')
    try:
        yield
    finally:
        lab.admin(f'for link in {links}; do ln -sf {STAND_IN} "$link"; done')


def build_image(lab, path):
    """Builds a SIF file as the user, and returns its path in the lab."""
    done = lab.run(f"bash -s {path}", stdin=_BUILD)
    assert done.returncode == 0, done.stderr
    return path
