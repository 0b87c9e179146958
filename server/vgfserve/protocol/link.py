"""Small messages between two processes of one server."""

import asyncio
import logging
import os
import pickle
import socket
import struct
from collections import deque
from collections.abc import Sequence
from functools import partial
from itertools import count
from typing import Any

from vgfserve.errors import ServiceError, UnavailableError, as_service_error

log = logging.getLogger(__name__)

_FRAME = struct.Struct("=IB")  # the bytes that follow, and the descriptors that came with them
_READ_BYTES = 1 << 18
_DESCRIPTOR = struct.Struct("i")
_ANCILLARY_BYTES = socket.CMSG_SPACE(4 * _DESCRIPTOR.size)
_TRUNCATED = int(socket.MSG_CTRUNC)
_ANSWER, _ERROR, _CANCEL = ":answer", ":error", ":cancel"


class LinkClosedError(UnavailableError):
    """The other process ended before it answered."""


class Link:
    """One end of a socket, over which each side calls the methods of the other's `handler`.

    Calls arrive in order. A plain method has run before the next call is looked at; one that returns an
    awaitable answers later. All that is said in one turn of the event loop takes one wake-up.
    """

    def __init__(self, descriptor: int, handler: object = None) -> None:
        """Takes the descriptor over. Make it on the event loop."""
        self.handler = handler
        self.is_open = True
        self._loop = asyncio.get_running_loop()
        self.closed: asyncio.Future[None] = self._loop.create_future()
        self._socket = socket.socket(fileno=descriptor)
        self._socket.setblocking(False)
        self._socket.set_inheritable(False)
        self._numbers = count(1)
        self._asked: dict[int, asyncio.Future[Any]] = {}
        self._answering: dict[int, asyncio.Future[Any]] = {}
        self._messages: list[tuple[int, str, Any]] = []  # with the number of a question, or 0
        self._unsent: deque[tuple[memoryview, list[int]]] = deque()  # with descriptors
        self._chunk = memoryview(bytearray(_READ_BYTES))
        self._unread = bytearray()
        self._descriptors: list[int] = []
        self._loop.add_reader(descriptor, self._read)

    def tell(self, method: str, *arguments: object) -> None:
        """Calls a plain method, and expects no answer. A closed link drops it."""
        self._post(0, method, arguments)

    def hand_over(self, method: str, *arguments: object, descriptors: Sequence[int]) -> None:
        """As `tell`, with copies of the descriptors as last arguments. The method must close them."""
        self.flush()
        if self.is_open:
            self._send([(0, method, arguments)], [os.dup(each) for each in descriptors])

    def ask(self, method: str, *arguments: object) -> "asyncio.Future[Any]":
        """The method's result or `ServiceError`. Cancelling the future cancels the method."""
        number, answer = next(self._numbers), self._loop.create_future()
        if self.is_open:
            self._asked[number] = answer
            answer.add_done_callback(partial(self._withdraw, number))
            self._post(number, method, arguments)
        else:
            answer.set_exception(_closed())
        return answer

    async def caught_up(self) -> None:
        """Returns once the other side has taken in all that it was told, or has ended."""
        await asyncio.gather(self.ask(""), return_exceptions=True)

    def flush(self) -> None:
        """Sends now what would go at the end of this turn of the loop."""
        if messages := self._messages:
            self._messages = []
            self._send(messages, [])

    def close(self) -> None:
        if not self.is_open:
            return
        self.is_open = False
        self._loop.remove_reader(self._socket.fileno())
        self._drop_unsent()
        self._socket.close()
        self._messages.clear()
        for work in self._answering.values():
            work.cancel()
        for answer in self._asked.values():
            if not answer.done():
                answer.set_exception(_closed())
        self.closed.set_result(None)

    def _post(self, number: int, method: str, arguments: Any) -> None:
        if self.is_open:
            if not self._messages:
                self._loop.call_soon(self.flush)
            self._messages.append((number, method, arguments))

    def _withdraw(self, number: int, _answer: object) -> None:
        if self._asked.pop(number, None):
            self._post(number, _CANCEL, None)

    def _send(self, messages: list[tuple[int, str, Any]], descriptors: list[int]) -> None:
        body = pickle.dumps(messages, pickle.HIGHEST_PROTOCOL)
        self._unsent.append((memoryview(_FRAME.pack(len(body), len(descriptors)) + body), descriptors))
        if len(self._unsent) == 1 and not self._write():
            self._loop.add_writer(self._socket.fileno(), self._write_rest)

    def _write_rest(self) -> None:
        if self._write():
            self._loop.remove_writer(self._socket.fileno())

    def _write(self) -> bool:
        """Whether nothing is left to write."""
        while self._unsent:
            data, descriptors = self._unsent[0]
            try:
                if descriptors:
                    sent = socket.send_fds(self._socket, [data], descriptors)
                else:
                    sent = self._socket.send(data)
            except BlockingIOError:
                return False
            except OSError:
                # The reader then closes the link, once it has the other side's last words.
                self._socket.shutdown(socket.SHUT_RD)
                self._drop_unsent()
                break
            for descriptor in descriptors:
                os.close(descriptor)
            if sent < len(data):
                self._unsent[0] = data[sent:], []
            else:
                self._unsent.popleft()
        return True

    def _drop_unsent(self) -> None:
        self._loop.remove_writer(self._socket.fileno())
        while self._unsent:
            for descriptor in self._unsent.pop()[1]:
                os.close(descriptor)

    def _read(self) -> None:
        try:
            size, ancillary, flags, _ = self._socket.recvmsg_into(
                [self._chunk], _ANCILLARY_BYTES, socket.MSG_CMSG_CLOEXEC
            )
        except BlockingIOError:
            return
        except OSError:
            size = 0
        if not size or flags & _TRUNCATED:  # the latter if this process has too many files
            self.close()
            return
        for _, _, data in ancillary:
            self._descriptors += [descriptor for (descriptor,) in _DESCRIPTOR.iter_unpack(data)]
        unread = self._unread
        unread += self._chunk[:size]
        while len(unread) >= _FRAME.size and self.is_open:
            length, attached = _FRAME.unpack_from(unread)
            if len(unread) < (end := _FRAME.size + length):
                break
            messages = pickle.loads(unread[_FRAME.size : end])
            del unread[:end]
            if attached:
                ((number, method, arguments),) = messages
                messages = [(number, method, (*arguments, *self._descriptors[:attached]))]
                del self._descriptors[:attached]
            for number, method, arguments in messages:
                if number:
                    self._take_numbered(number, method, arguments)
                else:
                    try:
                        getattr(self.handler, method)(*arguments)
                    except Exception:
                        log.exception("internal error")

    def _take_numbered(self, number: int, method: str, content: Any) -> None:
        if method in (_ANSWER, _ERROR):
            answer = self._asked.pop(number, None)
            if answer and not answer.done():
                (answer.set_result if method == _ANSWER else answer.set_exception)(content)
        elif method == _CANCEL:
            if work := self._answering.get(number):
                work.cancel()
        else:
            try:
                result = getattr(self.handler, method)(*content) if method else None
            except Exception as error:
                self._refuse(number, error)
                return
            if asyncio.iscoroutine(result) or asyncio.isfuture(result):
                work = self._answering[number] = asyncio.ensure_future(result)
                work.add_done_callback(partial(self._answer, number))
            else:
                self._post(number, _ANSWER, result)

    def _answer(self, number: int, work: "asyncio.Future[Any]") -> None:
        del self._answering[number]
        if work.cancelled():
            self._refuse(number, UnavailableError("the server broke the call off"))
        elif error := work.exception():
            self._refuse(number, error)
        else:
            self._post(number, _ANSWER, work.result())

    def _refuse(self, number: int, error: BaseException) -> None:
        known: ServiceError = as_service_error(error)
        if isinstance(error, OSError):  # the operator's to mend, and the client hears only its kind
            log.warning("call failed", extra={"status": known.code.name, "error": str(error)})
        error.__traceback__ = None
        # Of a third process's link. The asker must not take it for its own.
        self._post(number, _ERROR, UnavailableError(str(known)) if type(known) is LinkClosedError else known)


def _closed() -> LinkClosedError:
    return LinkClosedError("a process of the server ended during the call")
