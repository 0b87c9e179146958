"""The asyncio client."""

from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Mapping, Sequence
from typing import Any, Self

import grpc

from ._asyncio import AsyncioTransport
from ._channel import DEFAULT_ADDRESS, Connection, Tls
from ._core import Core, Runnable
from ._encoder import Inputs, PushConstants
from ._errors import warn_of
from ._files import Progress, Source
from ._pipeline import Pipeline
from ._sequence import AsyncSequence
from ._types import BrokenModel, Model, Outputs, Profile, Results, ServerInfo


class AsyncClient:
    """`Client` for asyncio, with the same methods. It belongs to the event loop that first uses it."""

    def __init__(
        self,
        address: str | Sequence[str] = DEFAULT_ADDRESS,
        *,
        token: str | None = None,
        tls: Tls | None = None,
        timeout: float | None = None,
        reconnect_timeout: float = 5.0,
    ) -> None:
        self._transport = AsyncioTransport(Connection(grpc.aio, address, tls, token))
        self._core = Core(self._transport, timeout, reconnect_timeout, uses_tls=tls is not None)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        if not self._core.is_closed:
            self._transport.check_closing()
        self._core.close()
        await self._transport.close()

    async def upload(
        self,
        source: Source,
        name: str | None = None,
        *,
        modules: Mapping[str, Source] | None = None,
        progress: Progress | None = None,
        timeout: float | None = None,
    ) -> Model:
        """See `Client.upload`. Files are read and hashed off the event loop."""
        return warn_of(await self._core.upload(source, name, modules, progress, timeout))

    async def call(
        self,
        model: Runnable,
        *arguments: Any,
        method: str = "forward",
        push_constants: PushConstants | None = None,
        timeout: float | None = None,
    ) -> Results:
        """See `Client.call`."""
        options = self._core.options(push_constants, None, timeout)
        return await self._core.call(model, method, arguments, options)

    def sequence(self, model: Runnable, *, timeout: float | None = None) -> AsyncSequence:
        """See `Client.sequence`. It opens in `async with`, or when it is awaited."""
        return AsyncSequence(self._core, model, timeout)

    async def run(
        self,
        model: Runnable,
        inputs: Inputs,
        *,
        push_constants: PushConstants | None = None,
        outputs: Iterable[str] | None = None,
        timeout: float | None = None,
    ) -> Outputs:
        """See `Client.run`."""
        return await self._core.run(model, inputs, self._core.options(push_constants, outputs, timeout))

    def stream(
        self,
        model: Runnable,
        inputs: Iterable[Inputs] | AsyncIterable[Inputs],
        *,
        push_constants: PushConstants | None = None,
        return_errors: bool = False,
        outputs: Iterable[str] | None = None,
        feedback: Mapping[str, str] | None = None,
        max_in_flight: int = 16,
        timeout: float | None = None,
    ) -> AsyncGenerator[Any, None]:
        """See `Client.stream`. `inputs` is read in a task, so one that waits must be asynchronous."""
        options = self._core.options(push_constants, outputs, timeout)
        return _answers(Pipeline(self._core, model, inputs, options, feedback, return_errors, max_in_flight))

    async def get_model(self, model: Model | str, *, timeout: float | None = None) -> Model:
        return await self._core.get_model(model, timeout)

    async def list_models(self, *, timeout: float | None = None) -> list[Model]:
        return await self._core.list_models(timeout)

    async def list_broken_models(self, *, timeout: float | None = None) -> list[BrokenModel]:
        return await self._core.list_broken_models(timeout)

    async def delete_model(self, model: Model | str, *, timeout: float | None = None) -> None:
        await self._core.delete_model(model, timeout)

    async def load_model(self, name: str, *, timeout: float | None = None) -> Model:
        return warn_of(await self._core.load_model(name, timeout))

    async def unload_model(self, name: str, *, timeout: float | None = None) -> None:
        await self._core.unload_model(name, timeout)

    async def pin_model(self, model: Model | str, *, timeout: float | None = None) -> Model:
        return warn_of(await self._core.pin_model(model, timeout))

    async def unpin_model(self, name: str, *, timeout: float | None = None) -> Model:
        return warn_of(await self._core.pin_model(name, timeout, clear=True))

    async def rollback_model(self, model: Model | str, *, timeout: float | None = None) -> Model:
        return warn_of(await self._core.rollback_model(model, timeout))

    async def profile(
        self,
        model: Model | str,
        *,
        method: str | None = None,
        batch_size: int = 1,
        shapes: Mapping[str, Sequence[int]] | None = None,
        timeout: float | None = None,
    ) -> Profile:
        """See `Client.profile`."""
        return await self._core.profile(model, method, batch_size, shapes, timeout)

    async def server_info(self, *, timeout: float | None = None) -> ServerInfo:
        return await self._core.server_info(timeout)


async def _answers(pipeline: Pipeline) -> AsyncGenerator[Any, None]:
    try:
        while (answer := await pipeline.next()) is not None:
            yield answer
            pipeline.check()
    finally:
        pipeline.close()
