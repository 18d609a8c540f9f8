"""A throwaway ledger, so that the sums are those of `warmlane report`."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from warmlane.core.attempt import Attempt
from warmlane.ledger import Ledger
from warmlane.ledger.batch import Batch

BATCH_ROWS = 8192
CACHE_KIB = 48 * 1024


@contextmanager
def filling(location: str) -> Iterator[Callable[[Attempt], None]]:
    """Gives a function that adds a row. The ledger's own queue is slower, and drops rows when full."""
    with closing(Ledger(location)) as ledger, ledger.transaction() as connection:
        connection.exec_driver_sql(f"PRAGMA cache_size = -{CACHE_KIB}")
        batch = Batch()

        def write(attempt: Attempt) -> None:
            batch.attempts.append(attempt)
            if len(batch.attempts) == BATCH_ROWS:
                batch.write(connection)
                batch.attempts.clear()

        yield write
        batch.write(connection)
