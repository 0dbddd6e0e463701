import pytest

from maple.clients.chat.shelf import Shelf
from maple.errors import MapleError

RAISES = '''"""Trains.\n\nRaises:\n    ValueError: if the data is absent.\n"""\n'''
SCRIPT = "#!/bin/bash\n#SBATCH -N 1\npython train.py\n"


def loaded(shelf, path, text):
    path.write_text(text)
    return shelf.load(path)


@pytest.mark.parametrize("code", [RAISES, "#!/usr/bin/env python\nimport torch\n"])
def test_training_code_is_neither_a_log_nor_a_job_script(tmp_path, code):
    shelf = Shelf()
    script = shelf.typed(SCRIPT)
    assert loaded(shelf, tmp_path / "train.py", code).kind == "file"
    assert shelf.files_of(script) == {"train.py": code}


def test_a_script_that_quotes_an_error_is_a_script(tmp_path):
    text = f"{SCRIPT}python - <<END\n{RAISES}END\n"
    assert loaded(Shelf(), tmp_path / "job.sh", text).kind == "script"


def test_a_large_config_is_refused_rather_than_cut_like_a_log(tmp_path):
    with pytest.raises(MapleError, match="over 1 MB"):
        loaded(Shelf(), tmp_path / "vocab.json", '"word": 1,\n' * 110_000)


def test_what_was_cut_like_a_log_is_never_sent_as_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr("maple.clients.chat.shelf.MAX_BYTES", 100)
    assert loaded(Shelf(), tmp_path / "output.txt", "step 1 loss 0.5\n" * 20).kind == "log"
