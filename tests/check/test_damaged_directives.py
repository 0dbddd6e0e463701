"""Lines whose first option has lost its plain dash. Slurm 22.05 refuses each such #SBATCH line."""

import pytest

from maple.check import check_script

SLURM = "#!/bin/bash\n#SBATCH --gpus=1\n{}\npython train.py\n"
PBS = "#!/bin/bash\n#PBS -l select=1:ngpus=1\n{}\npython train.py\n"


def errors(text):
    return [(one.line, one.code) for one in check_script(text).findings if one.severity == "error"]


@pytest.mark.parametrize(
    ("script", "line", "code"),
    [
        (SLURM, "#SBATCH \u2013time=60", "pasted-character"),
        (SLURM, "#SBATCH \u2014time=60", "pasted-character"),
        (SLURM, "#SBATCH \u2212t 60", "pasted-character"),
        (SLURM, "#SBATCH\u00a0--time=60", "pasted-character"),
        (SLURM, "#SBATCH \u200b--time=60", "pasted-character"),
        (SLURM, "#SBATCH time=60", "invalid-directive"),
        (SLURM, "#SBATCH options", "invalid-directive"),
        (PBS, "#PBS \u2013q debug", "pasted-character"),
        (PBS, "#PBS\u00a0-q debug", "pasted-character"),
    ],
)
def test_a_damaged_directive_is_an_error(script, line, code):
    assert errors(script.format(line)) == [(3, code)]


@pytest.mark.parametrize(
    "line",
    [
        "#SBATCH",
        "#SBATCH # a note",
        "# SBATCH options",
        "##SBATCH \u2013time=60",
        "# PBS \u2013 the other scheduler",
        "#sbatch job.sh",
        "true\n#SBATCH options",
    ],
)
def test_a_comment_is_none(line):
    assert errors(SLURM.format(line)) == []
