"""Alembic migrations. A file in versions/ is named REVISION_what_it_does.py, and revisions count up."""

import threading
from pathlib import Path

from sqlalchemy import Connection

# Not Alembic's default name, which would make another program's database look like ours.
VERSION_TABLE = "warmlane_version"

_FOLDER = Path(__file__).parent
REVISIONS = sorted(path.name.partition("_")[0] for path in _FOLDER.glob("versions/[0-9]*.py"))

_alembic_globals = threading.Lock()


def upgrade(connection: Connection, revision: str = "head") -> None:
    """Apply every migration that is due, inside the caller's transaction."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_FOLDER).replace("%", "%%"))
    with _alembic_globals:
        command.upgrade(config, revision)
