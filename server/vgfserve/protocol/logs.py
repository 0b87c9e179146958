"""Structured logs: one line an event, whatever text its fields hold. Every process writes its own."""

import json
import logging
import re
from datetime import UTC, datetime

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime", "taskName"}
_PLAIN = re.compile(r"[\w.:/@+-]+", re.ASCII)
_MAX_FIELD_LENGTH = 2000

_audit_log = logging.getLogger("vgfserve.audit")


class _Formatter(logging.Formatter):
    """Fields are what the caller passed as `extra`."""

    def __init__(self, form: str) -> None:
        super().__init__()
        self._form = form

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = {
            key: value[:_MAX_FIELD_LENGTH] if isinstance(value, str) else value
            for key, value in vars(record).items()
            if key not in _STANDARD
        }
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        if self._form == "json":
            event = {"time": time, "level": record.levelname.lower(), "message": record.getMessage()}
            return json.dumps(event | fields, default=str)
        pairs = (
            f"{key}={value if _PLAIN.fullmatch(str(value)) else json.dumps(str(value))}"
            for key, value in fields.items()
        )
        return " ".join([time, record.levelname, json.dumps(record.getMessage())[1:-1], *pairs])


def audit(action: str, **fields: object) -> None:
    """Records a change, or a refusal of access, whatever the log level."""
    _audit_log.info("audit", extra={"action": action, **fields})


def configure_logs(level: str, form: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(form))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("vgfserve").setLevel(level.upper())
    _audit_log.setLevel(logging.INFO)
