import pytest

from maple.clusters.catalogue import built_in
from maple.debug.enquiry import clusters_named, is_prose, jobs_named


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("Job 123456 failed", ["123456"]),
        ("what happened to job #77.", ["77"]),
        ("my job id is 123_4 and jobid=9", ["123_4", "9"]),
        ("job 55.polaris-pbs-01.example died", ["55.polaris-pbs-01.example"]),
        ("job\u00a0123456 failed", ["123456"]),
        ("job 12[3] is stuck", ["12[3]"]),
        ("why has 4412345 failed?", ["4412345"]),
        (" 123456\n", ["123456"]),
        ("can I give my job 16 nodes, or run a job 48 hours?", []),
        ("port 29500 failed to open", []),
        ("slurmstepd: error: *** JOB 123 ON nid1 CANCELLED AT 2025-01-01T00:00:00 ***", []),
        ("Submitted batch job 123\nstep 1\nstep 2\nstep 3", []),
    ],
)
def test_job_ids_are_read_from_a_persons_words_only(text, ids):
    assert jobs_named(text) == ids


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("How do I fix an NCCL error", True),
        ("my job failed with a fatal error", True),
        ("longest job on Polaris?", True),
        ("ImportError: no zorblat. Did you mean zorb?", False),
        ("Could not open the display", False),
        ("I/O error on the device", False),
    ],
)
def test_prose_is_told_from_a_log(text, expected):
    assert is_prose(text) == expected


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("frontier proxy", ["frontier"]),
        ("why do I get KeyError: 3 on Polaris?", ["polaris"]),
        ("ValueError: delta must be positive", []),
        ("ModuleNotFoundError: No module named 'aurora'", []),
        ("OSError: no weights in vista/best.pt", []),
    ],
)
def test_a_word_in_a_log_is_not_taken_for_a_cluster(text, ids):
    assert [each.id for each in clusters_named(text, built_in().values())[0]] == ids
