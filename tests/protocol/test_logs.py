"""The two formats of the log."""

import json
import logging

import pytest

from vgfserve.protocol.logs import configure_logs


@pytest.mark.parametrize("form", ["text", "json"])
def test_an_event_is_one_line_whatever_its_fields_hold(form, capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    configure_logs("warning", form)
    text = "a\nERROR forged\x1b[2J"
    logging.getLogger("vgfserve").warning("request failed", extra={"request_id": text})
    logging.getLogger("vgfserve").setLevel(logging.NOTSET)
    (line,) = capsys.readouterr().err.splitlines()
    assert json.dumps(text) in line
