from maple.workflow.diagnose import Circumstances, diagnose_log
from tests.debug.large_logs import large_log


def test_the_answer_admits_that_a_log_was_skimmed():
    answer = diagnose_log(large_log("error words", 6), Circumstances())
    assert any("only skimmed" in note for note in answer.notes)
