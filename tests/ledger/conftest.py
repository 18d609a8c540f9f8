from contextlib import ExitStack, closing

import pytest

from tests.ledger.samples import sql
from tests.support import servers
from tests.support.needs import missing
from warmlane.ledger import Ledger


@pytest.fixture(scope="session")
def postgres():
    if reason := servers.why_unavailable():
        missing(reason)
    with servers.running(servers.Postgres) as server:
        yield server


@pytest.fixture(scope="session")
def database_url(postgres):
    return postgres.new_database()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "ledger.db"


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, path):
    if request.param == "sqlite":
        return str(path)
    # Emptying one database is far quicker than making and removing many.
    sql(url := request.getfixturevalue("database_url"), "DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return url


@pytest.fixture
def open_ledger(location):
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(closing(Ledger(location, **options)))


@pytest.fixture
def ledger(open_ledger):
    return open_ledger()


@pytest.fixture
def impatient(monkeypatch):
    for name, seconds in [
        ("sqlite.BUSY_TIMEOUT_S", 0.01),
        ("ledger.GATHER_S", 0.01),
        ("ledger.PROBE_S", 0.05),
    ]:
        monkeypatch.setattr(f"warmlane.ledger.{name}", seconds)


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "home" / "data"))
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("WARMLANE_LEDGER", raising=False)
