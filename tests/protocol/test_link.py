import asyncio
import errno
import os
import socket

import pytest
import uvloop

from vgfserve.errors import InternalError, LimitError, NotFoundError
from vgfserve.protocol.link import Link, LinkClosedError


class Handler:
    def __init__(self):
        self.heard = []
        self.cancelled = asyncio.Event()

    def hear(self, *words):
        self.heard.append(words)
        return words

    async def fail(self, error):
        raise error

    async def stall(self):
        try:
            await asyncio.Future()
        finally:
            self.cancelled.set()


def with_links(test):
    async def run():
        near, far = (Link(end.detach(), Handler()) for end in socket.socketpair())
        try:
            await asyncio.wait_for(test(near, far), 60)
        finally:
            near.close()
            far.close()

    return lambda: uvloop.run(run())


@with_links
async def test_calls_keep_their_order_whatever_their_size_and_descriptors(near, far):
    large, pipes = os.urandom(3 << 20), [os.pipe() for _ in range(2)]
    for index, (_, writer) in enumerate(pipes):
        near.tell("hear", large)
        near.hand_over("hear", index, descriptors=[writer])
        os.close(writer)
    assert await near.ask("hear", "last") == ("last",)
    assert [words[0] for words in far.handler.heard] == [large, 0, large, 1, "last"]
    for (reader, _), (index, writer) in zip(pipes, far.handler.heard[1::2], strict=True):
        os.write(writer, bytes([index]))
        os.close(writer)
        with os.fdopen(reader, "rb") as file:
            assert file.read() == bytes([index]), "no copy of the descriptor is left open"


@with_links
async def test_errors_cross_as_the_closed_set(near, _far):
    for raised, seen in (
        (NotFoundError("none"), NotFoundError),
        (OSError(errno.ENOSPC, "full"), LimitError),
        (KeyError("a bug"), InternalError),
    ):
        with pytest.raises(seen):
            await near.ask("fail", raised)


@with_links
async def test_cancelling_a_question_cancels_its_work(near, far):
    answer = near.ask("stall")
    await near.caught_up()
    answer.cancel()
    await far.handler.cancelled.wait()
    assert await near.ask("hear") == ()


@with_links
async def test_an_end_fails_the_questions_of_one_side_and_cancels_the_work_of_the_other(near, far):
    asked, answering = near.ask("stall"), far.ask("stall")
    await near.caught_up()
    far.tell("hear", "last words")
    far.flush()
    far.close()
    near.tell("hear", "too late")
    near.flush()
    for answer in asked, answering, far.ask("hear"):
        with pytest.raises(LinkClosedError):
            await answer
    await near.handler.cancelled.wait()
    assert near.handler.heard == [("last words",)]
