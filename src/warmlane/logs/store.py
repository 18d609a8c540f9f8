"""A throwaway ledger, so that the sums are those of `warmlane report`."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from warmlane.core.attempt import Attempt
from warmlane.ledger.batch import row_of, write_attempts
from warmlane.ledger.database import Database
from warmlane.ledger.rows import Row

BATCH_ROWS = 8192
CACHE_KIB = 48 * 1024


@contextmanager
def filling(location: str) -> Iterator[Callable[[Attempt], None]]:
    """Gives a function that adds a row. The ledger's own queue is slower, and drops rows when full."""
    with closing(Database(location)) as database:
        database.prepare()
        with database.writing() as connection:
            connection.exec_driver_sql(f"PRAGMA cache_size = -{CACHE_KIB}")
            rows: list[Row] = []

            def write(attempt: Attempt) -> None:
                rows.append(row_of(attempt))
                if len(rows) == BATCH_ROWS:
                    write_attempts(connection, rows)
                    rows.clear()

            yield write
            write_attempts(connection, rows)
