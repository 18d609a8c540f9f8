"""The gateway's log, as text or as one JSON object a line."""

import json
import logging
from datetime import UTC, datetime


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": time, "level": record.levelname.lower(), "message": record.getMessage()}
        if record.exc_info and record.exc_info[0]:  # its message may quote a request
            line["exception"] = record.exc_info[0].__name__
        return json.dumps(line | {"pid": record.process} | getattr(record, "fields", {}))


def start_logging(log_format: str) -> None:
    handler, as_json = logging.StreamHandler(), log_format == "json"
    handler.setFormatter(
        JsonLines() if as_json else logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    )
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("warmlane").setLevel(logging.INFO)
