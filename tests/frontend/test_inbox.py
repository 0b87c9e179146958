"""Ending a call must not cancel its read, which leaks inside gRPC. benchmarks/soak.py shows the effect."""

import asyncio
from types import SimpleNamespace

import pytest

from vgfserve.frontend.inbox import Inbox


@pytest.mark.parametrize("is_reading", [True, False])
def test_closing_ends_the_reader_and_lets_a_read_finish(is_reading):
    async def check():
        arrival, taken = asyncio.Future(), []
        inbox = Inbox(SimpleNamespace(read=lambda: arrival))

        async def read():
            taken.append(await inbox.read())

        reader = asyncio.create_task(read() if is_reading else asyncio.Event().wait())
        await asyncio.sleep(0)
        inbox.close(reader)
        assert not arrival.cancelled()
        arrival.set_result(b"late")
        await asyncio.wait([reader])
        assert reader.cancelled()
        assert not taken

    asyncio.run(check())
