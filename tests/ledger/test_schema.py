from contextlib import closing
from pathlib import Path
from typing import get_args, get_type_hints

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import inspect

from tests.ledger.samples import NOON, attempt, record, sql, stored
from warmlane.core.attempt import Attempt
from warmlane.core.errors import InputError
from warmlane.ledger import Selection, migrations, read_report, rollups, schema
from warmlane.ledger.batch import row_of, write_attempts
from warmlane.ledger.database import Database
from warmlane.ledger.leases import read_leases


def test_migrations_build_the_declared_schema(ledger, location):
    with ledger.reading() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": migrations.VERSION_TABLE})
        assert compare_metadata(context, schema.metadata) == []
        for name, table in schema.metadata.tables.items():  # Alembic does not compare primary keys
            key = inspect(connection).get_pk_constraint(name)["constrained_columns"]
            assert key == table.primary_key.columns.keys()
    assert sql(location, f"SELECT * FROM {migrations.VERSION_TABLE}") == [(migrations.REVISIONS[-1],)]


def test_a_populated_first_revision_is_upgraded(location, open_ledger):
    with closing(Database(location)) as old, old.writing(60) as connection:
        migrations.upgrade(connection, "0001")
        write_attempts(connection, [row_of(attempt(cause="expired", lost_tokens=5)), row_of(attempt())])
        for statement in (
            f"INSERT INTO pins VALUES (7, 'account', 'search', {NOON})",
            "INSERT INTO snapshots VALUES ('seeds', '[]'), ('routing', 'digests')",
            "INSERT INTO leases VALUES ('a', 'client', 'active', 4321, 'gemini', 'p', 'u', '/', NULL, 'm', "
            "'name', 9, 1, 1, 10, 20, 10, NULL, 2, 0)",
        ):
            connection.exec_driver_sql(statement)
    [(secret,)] = sql(location, "SELECT * FROM secret")
    with pytest.raises(InputError, match="older release"):
        read_report(location, Selection())
    record(ledger := open_ledger(), attempt())
    assert (stored(location), ledger.secret()) == (3, secret)
    assert read_report(location, Selection()).misses[0].lost_tokens == 5
    assert ledger.find_pins([7]) == {7: ("account", "search")}
    assert [(lease.holder, lease.uses) for lease in read_leases(location, 0)] == [("4321", 2)]
    assert sql(location, "SELECT name FROM snapshots") == [("seeds",)]


def test_each_field_of_an_attempt_has_a_column():
    fields = {name: type(None) in get_args(hint) for name, hint in get_type_hints(Attempt).items()}
    assert {column.name: column.nullable for column in schema.attempts.c} == {"id": False, **fields}


def test_each_measure_has_a_column():
    assert {column.name for column in schema.rollups.c if not column.primary_key} == set(rollups.MEASURES)


def test_the_documented_query_runs(ledger, location):
    ledger.append(attempt())
    ledger.flush()
    page = (Path(__file__).parents[2] / "docs" / "ledger.md").read_text()
    assert sql(location, page.split("```sql")[1].split("```")[0]) == [("direct", 1, 1, 0.25)]
