"""Structured logs: one line an event, whatever text its fields hold. Every process writes its own."""

import asyncio
import json
import logging
import re
from collections.abc import Callable
from datetime import UTC, datetime

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime", "taskName"}
_PLAIN = re.compile(r"[\w.:/@+-]+", re.ASCII)
_MAX_FIELD_LENGTH = 2000

_audit_log = logging.getLogger("vgfserve.audit")


def as_text(value: object) -> str:
    """Short and valid Unicode, whatever a client sent. Strict readers refuse a lone surrogate."""
    return str(value)[:_MAX_FIELD_LENGTH].encode(errors="backslashreplace").decode()


class _Formatter(logging.Formatter):
    """Fields are what the caller passed as `extra`."""

    def __init__(self, form: str) -> None:
        super().__init__()
        self._form = form

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = {
            key: value if isinstance(value, int | float | None) else as_text(value)
            for key, value in vars(record).items()
            if key not in _STANDARD
        }
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        message = as_text(record.getMessage())
        if self._form == "json":
            return json.dumps({"time": time, "level": record.levelname.lower(), "message": message} | fields)
        pairs = (
            f"{key}={value if _PLAIN.fullmatch(str(value)) else json.dumps(str(value))}"
            for key, value in fields.items()
        )
        return " ".join([time, record.levelname, json.dumps(message)[1:-1], *pairs])


class Throttle:
    """Lets so many events a second into the log, and counts the rest. Belongs to the event loop."""

    def __init__(self, most: int, report: Callable[[int], object]) -> None:
        """`report` hears how many were left out, at the end of each second in which any were."""
        self._most = most
        self._report = report
        self._events = 0

    def admits(self) -> bool:
        if not self._events:
            asyncio.get_running_loop().call_later(1, self.flush)
        self._events += 1
        return self._events <= self._most

    def flush(self) -> None:
        """Ends the second. Call it as the process stops."""
        if self._events > self._most:
            self._report(self._events - self._most)
        self._events = 0


def audit(action: str, **fields: object) -> None:
    """Records a change, or a refusal of access, whatever the log level."""
    _audit_log.info("audit", extra={"action": action, **fields})


def configure_logs(level: str, form: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(form))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("vgfserve").setLevel(level.upper())
    _audit_log.setLevel(logging.INFO)
