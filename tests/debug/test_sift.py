import random
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from maple.debug import diagnose
from maple.debug.budget import ADVANCE, PER_BYTE, Budget
from maple.debug.catalogue import built_in
from maple.debug.patterns import PatternSet
from maple.debug.sift import MAX_LINE_BYTES, sift
from tests.debug.large_logs import large_log

ERROR = "[rank2]: ZeroDivisionError: división by zero"
LOG = f"starting\n{ERROR}\nsrun: error: n1: task 0: Exited with exit code 1\n"


def evidence(log):
    return diagnose(log).diagnoses[0].evidence[0]


def noise(megabytes, line="[rank{0}]: UserWarning: retry {0} failed: Error: busy\n"):
    block = "".join(line.format(number) for number in range(1000)).encode()
    for _ in range(megabytes * 2**20 // len(block)):
        yield block


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends_read_alike_byte_by_byte(encoding, line_end):
    data = LOG.replace("\n", line_end).encode(encoding)
    assert evidence(data[index : index + 1] for index in range(len(data))) == ERROR


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16-le", "utf-16-be"])
def test_unmarked_encodings_lose_only_their_accents(encoding):
    assert evidence([LOG.encode(encoding)]) == ERROR.replace("ó", "\ufffd")


def test_error_is_found_amid_binary_noise():
    junk = random.Random(0).randbytes(2**20)
    assert evidence([junk, b"\n", LOG.encode(), junk]) == ERROR


def test_error_at_the_end_of_an_endless_line_is_found():
    found = evidence([b"." * 2**22, b" RuntimeError: CUDA out of memory. Tried to allocate 1 GiB"])
    assert found.endswith("Tried to allocate 1 GiB")
    assert len(found) <= MAX_LINE_BYTES


def test_error_in_the_middle_is_kept_with_its_traceback():
    frame = '[rank2]:   File "/p/train.py", line 9, in <module>'
    middle = f"{frame}\n[rank2]:     main()\n{ERROR}\n".encode()
    assert diagnose([*noise(2), middle, *noise(2)]).diagnoses[0].evidence == [ERROR, frame]


@pytest.mark.parametrize("dash", ["\u2013", "\u2014"])
@pytest.mark.parametrize("around", [0, 1])
def test_typography_hides_no_error_and_a_dashed_option_is_pointed_out(dash, around):
    line = f"sbatch:\u00a0error:\u00a0Invalid {dash}time specification\n".encode()
    calm = [b"all is calm\n" * 50_000] * around
    found = diagnose([*calm, line, *calm])
    assert found.diagnoses[0].code == "slurm-bad-option"
    assert f"{dash}time starts with a typographic dash" in found.notes[0]


def test_a_log_from_a_pages_source_reads_as_the_plain_one():
    found = diagnose("<pre>ModuleNotFoundError: No module named &#39;deepspeed&#39;</pre>")
    assert found.error_line == "ModuleNotFoundError: No module named 'deepspeed'"
    assert found.diagnoses[0].code != "unknown"


def test_a_dash_before_a_library_is_one_hyphen():
    line = "/usr/bin/ld: cannot find \u2013lcurand: No such file or directory"
    assert diagnose(line).diagnoses[0].code == "linker-lacks-cuda-library"


def test_many_distinct_warnings_do_not_crowd_out_the_error():
    names = ["".join(random.Random(n).choices("abcdefgh", k=12)) for n in range(20_000)]
    warnings = "".join(f"WARNING: skipped {name}: ValueError: bad\n" for name in names).encode()
    assert evidence([*noise(1), warnings, f"{ERROR}\n".encode(), *noise(1)]) == ERROR


CRASH = (
    'Traceback (most recent call last):\n  File "/p/train.py", line 9, in <module>\n    main()\n'
    + '  File "/p/model.py", line 4, in forward\n    return self.inner(x)\n' * 60
    + "tea.Spilt: the pot is empty\n"
).encode()


@pytest.mark.parametrize(
    ("middle", "after"),
    [(CRASH, "training"), (b"FATAL: the pot is empty\n", None), (b"PotError: is empty\n", None)],
    ids=["traceback", "complaint", "exception"],
)
def test_unknown_error_amid_a_healthy_log_is_found(middle, after):
    rest = large_log(after, 2) if after else noise(2, "n1:7:7 [0] NCCL INFO closing {0}\n")
    found = diagnose([*large_log("training", 2), middle, *rest])
    assert found.error_line == middle.decode().splitlines()[-1]
    assert not found.notes


def test_ordinary_log_earns_more_than_its_search_costs():
    def left(megabytes):
        sift(large_log("training", megabytes), built_in(), budget := Budget())
        return budget.left

    assert left(5) > left(2)


def test_ranks_that_repeat_errors_with_their_own_addresses_cost_no_more_than_training():
    chance = random.Random(0)
    line = "n{}:7:7 [0] NCCL WARN NET/OFI Request 0x{:x} completed with error. RC: 5\n"
    log = "".join(line.format(rank, chance.getrandbits(48)) for rank in range(40_000))
    kept = sift(log, built_in(), budget := Budget())
    assert len(kept) < 2 * 2**18 / 70 + 100
    assert budget.spent < PER_BYTE * len(log) + 0.05 * ADVANCE


def test_hundreds_of_different_errors_are_searched_in_full():
    sift(list(large_log("known errors", 1)) * 30, built_in(), budget := Budget())
    assert not budget.skimmed_bytes


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_the_lines_before_an_error_are_kept_across_blocks(line_end):
    before = [b"tidying shelf %d %s" % (number, b"." * 9000) for number in range(12)]
    before += [b"tidying cup %d" % number for number in range(4)]
    for shift in (0, 40_000, 80_000):
        quiet = b"all is calm" + line_end
        middle = line_end.join([*before, ERROR.encode(), b""])
        kept = sift([quiet * (30_000 + shift // 13), middle, quiet * 60_000], built_in())
        shown = [line.split(" .")[0] for line in kept[: kept.index(ERROR)] if "tidying" in line]
        assert shown[:-4] == [f"tidying shelf {number}" for number in range(12)]


@pytest.mark.parametrize("kind", ["error words", "short lines"])
def test_costly_log_is_skimmed_within_the_budget(kind, monkeypatch):
    candidates, searched = PatternSet.candidates, []
    monkeypatch.setattr(
        PatternSet, "candidates", lambda gate, text: searched.append(text) or candidates(gate, text)
    )
    log = [*large_log(kind, 1), b"srun: error: n1: task 0: Killed\n"] * 30
    sift(log, built_in(), budget := Budget())
    assert budget.spent < 1.5 * ADVANCE + PER_BYTE * sum(map(len, log))
    assert sum(map(len, searched)) < 0.5 * sum(map(len, log))


def test_skimming_keeps_the_start_a_crash_and_the_end_and_is_admitted():
    errors = b"".join(large_log("error words", 4)).splitlines(keepends=True)
    errors = [line for line in errors if b"<module>" not in line]
    log = [f"{ERROR}\n".encode(), *errors, CRASH, *errors, b"the end\n"]
    kept = sift(log, built_in())
    assert (kept[0], kept[-1]) == (ERROR, "the end")
    assert "tea.Spilt: the pot is empty" in kept
    assert "only skimmed" in diagnose(log).notes[0]


def test_memory_does_not_grow_with_the_log():
    def peak(megabytes):
        tracemalloc.start()
        sift(noise(megabytes, "ValueError: bad sample {0}\n"), built_in())
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(1)
    assert peak(8) < 1.2 * peak(2)


@settings(deadline=None, max_examples=60)
@given(st.one_of(st.text(st.characters()), st.lists(st.binary())))
def test_any_input_is_read(log):
    assert len(diagnose(log).excerpt) <= 4000
