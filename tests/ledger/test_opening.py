import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.ledger.samples import locked, postgres_only, sql, sqlite_only
from warmlane.core.errors import InputError
from warmlane.ledger import Ledger, Selection, read_report

either_way = pytest.mark.parametrize(
    "use", [Ledger, lambda location: read_report(location, Selection())], ids=["writing", "reading"]
)


def test_the_default_ledger_is_private_and_in_wal_mode(tmp_path):
    with closing(Ledger()) as ledger:
        ledger.flush()
        path = Path(ledger.location)
        assert path.is_relative_to(tmp_path / "home")
        assert (ledger.label, ledger.shared, ledger.healthy) == (str(path), False, True)
        assert [file.stat().st_mode & 0o777 for file in path.parent.iterdir()] == [0o600] * 3
    assert sql(path, "PRAGMA journal_mode") == [("wal",)]


def test_a_url_and_a_path_name_the_same_file(tmp_path):
    path = tmp_path / "new folder" / "50% #1.db"
    with closing(Ledger(f"sqlite:///{path}")) as by_url, closing(Ledger(str(path))) as by_path:
        assert by_url.location == by_path.location == str(path)
        assert by_url.secret() == by_path.secret()
    assert os.listdir(path.parent) == [path.name]


def test_each_ledger_has_its_own_secret(ledger, tmp_path):
    with closing(Ledger(str(tmp_path / "other.db"))) as other:
        assert len(other.secret()) == 32
        assert other.secret() != ledger.secret()


@either_way
@pytest.mark.parametrize(
    "location",
    [
        "mysql://me:hunter2@db/ledger",
        "postgresql+psycopg://me:hunter2@db/ledger",
        "postgresql:/me:hunter2@db/ledger",
        "me:hunter2@db/ledger",
        "host=db password=hunter2",
        "sqlite://",
        ":memory:",
    ],
)
def test_other_locations_are_refused(use, location):
    with pytest.raises(InputError, match="give a file path") as refusal:
        use(location)
    assert "hunter2" not in str(refusal.value)


@either_way
def test_a_folder_is_refused(use, tmp_path):
    with pytest.raises(InputError, match="is a folder"):
        use(str(tmp_path))


@either_way
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: path.write_text("notes\n" * 100), "not a database"),
        (lambda path: sql(path, "CREATE TABLE alembic_version (version_num)"), "another program's"),
    ],
)
def test_somebody_elses_file_is_refused_and_untouched(use, make, cause, path):
    make(path)
    before = path.read_bytes()
    with pytest.raises(InputError, match=cause):
        use(str(path))
    assert path.read_bytes() == before
    assert os.listdir(path.parent) == [path.name]


@either_way
def test_a_newer_ledger_is_refused(use, ledger, location):
    sql(location, "UPDATE warmlane_version SET version_num = '9999'")
    with pytest.raises(InputError, match="newer release"):
        use(location)


@either_way
@postgres_only
def test_somebody_elses_database_is_refused_and_untouched(use, location):
    sql(location, "CREATE TABLE orders (id int)")
    with pytest.raises(InputError, match="another program's"):
        use(location)
    assert sql(location, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == [("orders",)]


def test_a_missing_column_is_found_at_once(ledger, location):
    sql(location, "ALTER TABLE attempts DROP COLUMN reason")
    with pytest.raises(InputError, match=r"column.*reason"):
        Ledger(location)


def test_a_path_through_a_file_is_refused(path):
    path.touch()
    with pytest.raises(InputError, match="Not a directory"):
        Ledger(str(path / "ledger.db"))


@sqlite_only
@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
def test_a_read_only_ledger_can_be_read_but_not_written(ledger, path):
    ledger.close()
    path.chmod(0o400)
    path.parent.chmod(0o500)
    with pytest.raises(InputError, match="not writable"):
        Ledger(str(path))
    with pytest.raises(InputError, match="Permission denied"):
        Ledger(str(path.with_name("new.db")))
    assert read_report(str(path), Selection()).totals.attempts == 0


def test_opening_needs_no_write_lock(ledger, location, open_ledger):
    with locked(location):
        assert open_ledger().secret() == ledger.secret()


def test_the_local_folder_is_private_and_the_same_after_a_restart(ledger, open_ledger, tmp_path):
    ledger.local_file("state").write_text("x")
    assert ledger.folder.is_relative_to(tmp_path)
    assert ledger.folder.stat().st_mode & 0o777 == 0o700
    assert open_ledger().local_file("state").read_text() == "x"


OPEN = """
import sys
from warmlane.ledger import Ledger
print(flush=True)
sys.stdin.read()
ledger = Ledger(sys.argv[1])
print(ledger.secret().hex(), "alembic" in sys.modules)
ledger.close()
"""


def open_together(location, count):
    command = [sys.executable, "-c", OPEN, location]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen(command, **pipes) for _ in range(count)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.close()
    outputs = []
    for process in processes:
        with process:
            outputs.append(process.stdout.read().split())
        assert process.returncode == 0
    return outputs


def test_processes_may_race_to_create_a_ledger(location):
    assert len({secret for secret, _ in open_together(location, 3)}) == 1


def test_a_current_ledger_opens_without_alembic(ledger, location):
    assert open_together(location, 1) == [[ledger.secret().hex(), "False"]]
