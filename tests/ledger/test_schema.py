from pathlib import Path
from typing import get_args, get_type_hints

from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import create_engine, inspect

from tests.ledger.samples import attempt, sql
from warmlane.core.attempt import Attempt
from warmlane.ledger import migrations, rollups, schema


def test_migrations_build_the_declared_schema(ledger, path):
    engine = create_engine(f"sqlite:///{path}")
    with engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": migrations.VERSION_TABLE})
        assert compare_metadata(context, schema.metadata) == []
        for name, table in schema.metadata.tables.items():  # Alembic does not compare primary keys
            key = inspect(connection).get_pk_constraint(name)["constrained_columns"]
            assert key == table.primary_key.columns.keys()
    engine.dispose()
    assert sql(path, f"SELECT * FROM {migrations.VERSION_TABLE}") == [(migrations.REVISIONS[-1],)]


def test_each_field_of_an_attempt_has_a_column():
    fields = {name: type(None) in get_args(hint) for name, hint in get_type_hints(Attempt).items()}
    assert {column.name: column.nullable for column in schema.attempts.c} == {"id": False, **fields}


def test_each_measure_has_a_column():
    assert {column.name for column in schema.rollups.c if not column.primary_key} == set(rollups.MEASURES)


def test_the_documented_query_runs(ledger, path):
    ledger.append(attempt())
    ledger.flush()
    page = (Path(__file__).parents[2] / "docs" / "ledger.md").read_text()
    assert sql(path, page.split("```sql")[1].split("```")[0]) == [("direct", 1, 1, 0.25)]
