"""Uses an installation's client, which lives in a process of its own: two cannot be imported side by side.

Only plain data crosses. A pickled `Model` would come back as today's class, whichever client had made it.
"""

import asyncio
import dataclasses
import inspect
import pickle
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import vgfclient
from tests.released.installation import PATIENCE


class Inline(NamedTuple):
    """Stands for an `InlineModel`."""

    source: bytes
    modules: dict | None = None


class Refusal(Exception):
    """Stands for a `VgfError`. Its text starts with the code's name."""


class Outputs(dict):
    """Stands for `vgfclient.Outputs`."""


class RemoteClient:
    """Has the methods of `Client`. `stream` takes a list and returns one."""

    def __init__(self, process, kind, address, options):
        self._process, self._client = process, (kind, address, tuple(options.items()))

    def __getattr__(self, method):
        return partial(self._call, method)

    def _call(self, method, /, *arguments, **options):
        pickle.dump((self._client, method, arguments, options), self._process.stdin)
        self._process.stdin.flush()
        result = pickle.load(self._process.stdout)
        if isinstance(result, Exception):
            raise result
        return result


@contextmanager
def client_process(installation):
    """Yields a function that connects a `RemoteClient` to a server."""
    program = f"from {__name__} import answer_calls; answer_calls()"
    with installation.start("-c", program, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield lambda server, kind="Client", **options: RemoteClient(
                process, kind, server.address, options
            )
        finally:
            process.kill()


def answer_calls():
    """The other process's side."""
    clients, loop = {}, asyncio.new_event_loop()
    while sys.stdin.buffer.peek(1):
        key, method, arguments, options = pickle.load(sys.stdin.buffer)
        try:
            if key not in clients:
                kind, address, settings = key
                clients[key] = getattr(vgfclient, kind)(address, timeout=PATIENCE, **dict(settings))
            result = getattr(clients[key], method)(*map(_from_plain, arguments), **options)
            if inspect.isgenerator(result):
                result = list(result)
            elif inspect.isasyncgen(result):
                result = loop.run_until_complete(_collect(result))
            elif inspect.isawaitable(result):
                result = loop.run_until_complete(result)
        except Exception as error:
            result = error
        pickle.dump(_to_plain(result), sys.stdout.buffer)
        sys.stdout.buffer.flush()


async def _collect(answers):
    return [answer async for answer in answers]


def _from_plain(value):
    return vgfclient.InlineModel(value.source, modules=value.modules) if isinstance(value, Inline) else value


def _to_plain(value):
    if isinstance(value, vgfclient.VgfError):
        return Refusal(f"{value.code.name}: {value}")
    if isinstance(value, vgfclient.Outputs):
        outputs = Outputs(value)
        outputs.timings = SimpleNamespace(**value.timings._asdict())
        return outputs
    if dataclasses.is_dataclass(value):
        fields = dataclasses.fields(value)
        return SimpleNamespace(**{field.name: _to_plain(getattr(value, field.name)) for field in fields})
    if type(value) in (list, tuple):
        return type(value)(map(_to_plain, value))
    return value
