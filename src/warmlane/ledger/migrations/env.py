"""Alembic runs this file to reach the database."""

from alembic import context

from warmlane.ledger.migrations import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
