"""A request's body, inflated as it is read. So nothing is held before it has been admitted."""

import asyncio
import time
import zlib
from typing import Self

from aiohttp import web
from aiohttp.http import HttpProcessingError

from vgfserve.errors import InvalidRequestError, TooLargeError
from vgfserve.frontend.ledger import Ledger

from .exchange import WINDOW_BITS, Exchange, HttpError, StalledError

_PIECE_BYTES = 256 << 10
# A client that stops sending, or nearly, must give back what was admitted for it.
_SLOWEST_BYTES, _SLOWEST_SECONDS = 64 << 10, 10.0
_MOST_OVERHEAD_BYTES = 1 << 20  # compressed data can go on for ever without inflating to anything


class Body:
    """What `read` returns counts against --max-queued-bytes until the `with` block ends."""

    def __init__(self, exchange: Exchange, ledger: Ledger) -> None:
        self._exchange, request = exchange, exchange.request
        self._ledger = ledger
        coding = request.headers.get("Content-Encoding", "").strip().lower()
        if coding not in ("", "identity", *WINDOW_BITS):
            message = f"the Content-Encoding is {coding[:80]!r}; expected gzip or deflate"
            raise HttpError(message, 415, {"Accept-Encoding": ", ".join(WINDOW_BITS)})
        self.coding = coding if coding in WINDOW_BITS else ""
        self._inflater = zlib.decompressobj(WINDOW_BITS[coding]) if self.coding else None
        self._compressed = b""  # received, and not yet inflated
        self._overhead = 0
        self._patience, self._received = _SLOWEST_SECONDS, 0
        self.length = None if self.coding else request.content_length  # if it is known beforehand
        self.position = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._ledger.release(self)

    async def read(self, size: int | None, limit: int, limit_name: str) -> bytearray:
        """With no `size`, all that is left. It gives less only where the body ends."""
        expected = size if size is not None or self.length is None else self.length - self.position
        data = bytearray()
        while (expected or len(data)) <= limit:
            room = _PIECE_BYTES if size is None else min(size - len(data), _PIECE_BYTES)
            if not (piece := room and await self._next(room)):
                return data
            self._ledger.admit_more(self, len(piece))
            data += piece
        raise TooLargeError(f"the request's body is too large; {limit_name} allows {limit} bytes here")

    async def read_into(self, target: memoryview) -> None:
        done = 0
        while done < len(target):
            if not (piece := await self._next(min(len(target) - done, _PIECE_BYTES))):
                raise InvalidRequestError(
                    f"the body ends {len(target) - done} bytes short of an input's binary_data_size"
                )
            target[done : done + len(piece)] = piece
            done += len(piece)

    async def expect_end(self) -> None:
        if await self._next(1):
            raise InvalidRequestError("the body has more bytes than its inputs' binary_data_size add up to")

    async def _next(self, most: int) -> bytes:
        """Empty at the end."""
        piece = await (self._inflate(most) if self._inflater else self._receive(most))
        self.position += len(piece)
        return piece

    async def _inflate(self, most: int) -> bytes:
        assert self._inflater
        await asyncio.sleep(0)  # a little data can keep this busy for long
        while True:
            if self._inflater.eof:
                self._compressed = self._inflater.unused_data or await self._receive(_PIECE_BYTES)
                if not self._compressed:
                    return b""
                self._inflater = zlib.decompressobj(WINDOW_BITS[self.coding])  # gzip files may be joined
            size = len(self._compressed)
            try:
                piece = self._inflater.decompress(self._compressed, most)
            except zlib.error as error:
                raise InvalidRequestError(f"the body is not valid {self.coding}: {error}") from None
            self._compressed = self._inflater.unconsumed_tail
            self._overhead += size - len(self._compressed) - len(self._inflater.unused_data) - 2 * len(piece)
            if self._overhead > _MOST_OVERHEAD_BYTES:
                raise InvalidRequestError(f"the body's {self.coding} data goes on, and inflates to nothing")
            if piece:
                return piece
            if self._inflater.eof:
                await asyncio.sleep(0)
            elif not (received := await self._receive(_PIECE_BYTES)):
                raise InvalidRequestError(f"the body's {self.coding} data is cut short")
            else:
                self._compressed = received

    async def _receive(self, most: int) -> bytes:
        request = self._exchange.request
        if self._exchange.awaits_leave and request.transport:
            self._exchange.awaits_leave = False
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        try:
            if not (piece := request.content.read_nowait(most)) and not request.content.at_eof():
                start = time.monotonic()
                async with asyncio.timeout(self._patience):
                    piece = await request.content.read(most)
                self._patience -= time.monotonic() - start
        except TimeoutError:
            message = "the body has stopped, or comes too slowly; is its Content-Length right?"
            raise StalledError(message) from None
        except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
            raise InvalidRequestError("the body is cut short, or its chunks are malformed") from None
        self._received += len(piece)
        if self._received >= _SLOWEST_BYTES:
            self._patience, self._received = _SLOWEST_SECONDS, 0
        return piece
