import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from maple.config import Home
from maple.errors import MapleError
from maple.store.copies import Project, projects, save_project
from maple.store.database import Database
from maple.store.leases import lease
from maple.store.proofs import proof_of, record_proof


def python(code):
    prelude = "from maple.config import Home; from maple.store.database import Database\n"
    command = [sys.executable, "-c", f"{prelude}database = Database(Home())\n{code}"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


@pytest.fixture
def database():
    return Database(Home())


def test_reading_makes_no_file_and_writing_makes_a_private_one_without_wal(database):
    assert proof_of(database, "local", "x", {}) is None
    assert not database.path.exists()
    record_proof(database, "local", "x", {}, "passed")
    assert proof_of(database, "local", "x", {}) == "passed"
    assert database.path.stat().st_mode & 0o077 == 0
    assert database.rows("PRAGMA journal_mode")[0][0] == "delete"


def test_a_proof_holds_for_one_cluster_script_and_text_of_its_files(database):
    record_proof(database, "delta", "x", {"ds.json": "1", "train.py": ""}, "passed")
    assert proof_of(database, "delta", "x", {"ds.json": "1"}) == "passed"
    assert proof_of(database, "delta", "x", {"ds.json": "2"}) is None
    assert proof_of(database, "delta", "y", {}) is proof_of(database, "anvil", "x", {}) is None


def test_processes_that_start_together_lose_no_change(database):
    code = """for _ in range(25):
    with database.writing() as connection:
        count = connection.execute("SELECT count(*) FROM logs").fetchone()[0]
        connection.execute("INSERT INTO logs VALUES (?, '')", (count,))"""
    for process in [python(code) for _ in range(3)]:
        process.communicate(timeout=120)
        assert process.returncode == 0
    assert len(database.rows("SELECT * FROM logs")) == 75


def test_an_exception_undoes_the_transaction(database):
    with pytest.raises(KeyError), database.writing() as connection:
        connection.execute("INSERT INTO logs VALUES ('a', 'b')")
        raise KeyError
    assert database.rows("SELECT * FROM logs") == []


def test_a_newer_or_damaged_file_is_refused_and_left_alone(database):
    with closing(sqlite3.connect(database.path)) as connection:
        connection.execute(f"PRAGMA user_version = {len(Database.migrations) + 1}")
    with pytest.raises(MapleError, match="Upgrade Maple"):
        record_proof(database, "local", "x", {}, "passed")
    database.path.write_text("not a database" * 100)
    with pytest.raises(MapleError, match="Move the file away"):
        record_proof(database, "local", "x", {}, "passed")
    assert database.path.read_text() == "not a database" * 100


def test_a_lease_has_one_holder_until_it_is_released_or_runs_out(database):
    with lease(database, "a", 600) as first, lease(database, "a", 600) as second:
        assert (first, second) == (True, False)
    with lease(database, "a", -1) as lapsed, lease(database, "a", 600) as successor:
        assert (lapsed, successor) == (True, True)


def test_the_lease_of_a_killed_process_is_taken_over_at_once(database):
    code = """from maple.store.leases import lease
with lease(database, "a", 600):
    print(flush=True); input()"""
    with python(code) as holder:
        holder.stdout.readline()
        with lease(database, "a", 600) as held:
            assert not held
        holder.kill()
    with lease(database, "a", 600) as held:
        assert held


def test_a_damaged_record_of_a_push_is_named_and_not_overlooked():
    pushed = Project(cluster="delta", source="/app", asked="~/app", workdir="/u/app", pushed=1)
    save_project(Home(), pushed)
    assert (projects(Home(), "delta"), projects(Home(), "vista")) == ([pushed], [])
    (path,) = (Home().data / "projects").iterdir()
    path.write_text(path.read_text()[:20])
    with pytest.raises(MapleError, match=f"{path.name} is damaged"):
        projects(Home(), "delta")
