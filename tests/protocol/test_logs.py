"""The two formats of the log, and its limit on events."""

import asyncio
import io
import json
import logging
from pathlib import Path

import pytest

from vgfserve.protocol.logs import Throttle, audit, configure_logs

log = logging.getLogger("vgfserve")


@pytest.fixture(params=["text", "json"])
def read_line(request, monkeypatch):
    def read():
        (line,) = stream.getvalue().splitlines()
        stream.seek(0)
        stream.truncate()
        assert line.isascii() and line.isprintable()
        return line

    monkeypatch.setattr(logging.root, "handlers", [])
    configure_logs("error", request.param)
    logging.root.handlers[0].setStream(stream := io.StringIO())
    yield read
    log.setLevel(logging.NOTSET)


@pytest.mark.parametrize("text", ["a\nERROR forged\x1b[2J", "a\r\x85\u2028\x7f\0", 'a" status="OK', "a\n"])
def test_an_event_is_one_line_whatever_its_fields_hold(read_line, text):
    log.error("request failed", extra={"request_id": text})
    assert json.dumps(text) in read_line()
    log.error(text)
    assert json.dumps(text)[1:-1] in read_line()


@pytest.mark.parametrize("value", ["a\udc80", Path("a\udc80")])
def test_a_lone_surrogate_is_spelled_out(read_line, value):
    log.error("%s", value, extra={"model": value})
    assert read_line().count(r"a\\udc80") == 2


def test_a_long_field_is_cut(read_line):
    log.error("request failed", extra={"model": "x" * 10**6})
    assert len(read_line()) < 2200


def test_the_audit_log_ignores_the_level(read_line):
    audit("delete", model="a")
    assert "delete" in read_line()


def test_a_throttle_says_how_many_it_left_out():
    async def run():
        left_out = asyncio.Queue()
        throttle = Throttle(2, left_out.put_nowait)
        assert [throttle.admits() for _ in range(5)] == [True, True, False, False, False]
        assert await left_out.get() == 3  # with no further event
        assert [throttle.admits() for _ in range(2)] == [True, True]
        throttle.flush()
        assert left_out.empty()

    asyncio.run(run())
