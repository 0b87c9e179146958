"""The blocking client."""

import weakref
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import Any, Self

import grpc

from ._blocking import BlockingTransport, complete
from ._channel import DEFAULT_ADDRESS, Connection, Tls
from ._core import Core, Runnable
from ._files import Progress, Source
from ._pipeline import Pipeline
from ._stream import Inputs, PushConstants
from ._types import BrokenModel, Model, Outputs, ServerInfo


class Client:
    """A thread-safe connection to a server, or to several replicas of one. Failures raise `VgfError`.

    `address` is "host:port", any gRPC target, or a list of "host:port"; streams are balanced over all
    that it resolves to. `timeout` is the default for every method's own, in seconds. While no server can be
    reached, a call keeps trying for `reconnect_timeout` seconds.
    """

    def __init__(
        self,
        address: str | Sequence[str] = DEFAULT_ADDRESS,
        *,
        token: str | None = None,
        tls: Tls | None = None,
        timeout: float | None = None,
        reconnect_timeout: float = 5.0,
    ) -> None:
        connection = Connection(grpc, address, tls, token)
        self._channel = connection.channel  # made now, before threads could race to make it
        self._core = Core(BlockingTransport(connection), timeout, reconnect_timeout)
        # Each idle stream has a thread, which would outlive a client that is dropped without `close`.
        weakref.finalize(self, self._core.pool.clear)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Calls that are under way fail with CANCELLED."""
        self._core.close()
        self._channel.close()

    def upload(
        self,
        source: Source,
        name: str | None = None,
        *,
        modules: Mapping[str, Source] | None = None,
        progress: Progress | None = None,
        timeout: float | None = None,
    ) -> Model:
        """Store a VGF or ExecuTorch file as the next version of `name`, and wait until it can run.

        `modules` binds SPIR-V, GLSL or HLSL to its placeholders. Only files that the server lacks are sent;
        `progress(sent, total)` counts their bytes, from another thread.
        """
        return complete(self._core.upload(source, name, modules, progress, timeout))

    def run(
        self,
        model: Runnable,
        inputs: Inputs,
        *,
        push_constants: PushConstants | None = None,
        outputs: Iterable[str] | None = None,
        timeout: float | None = None,
    ) -> Outputs:
        """Run one request, and return the `outputs` asked for, or all.

        `model` is a `Model`, "name", "name:3", "sha256:…" or an `InlineModel`. Arrays must have the model's
        types; lists are converted where that loses nothing. One extra leading axis is a batch.
        """
        return complete(self._core.run(model, inputs, self._core.options(push_constants, outputs, timeout)))

    def stream(
        self,
        model: Runnable,
        inputs: Iterable[Inputs],
        *,
        push_constants: PushConstants | None = None,
        return_errors: bool = False,
        outputs: Iterable[str] | None = None,
        feedback: Mapping[str, str] | None = None,
        max_in_flight: int = 16,
        timeout: float | None = None,
    ) -> Generator[Any, None, None]:
        """Run many requests, pipelined, and yield the `Outputs` of each in order.

        A failed request raises, or with `return_errors` yields its `VgfError`. `timeout` is for each request.
        `inputs` is read in another thread, at most `max_in_flight` ahead of the answers dealt with.
        `feedback` maps inputs to the outputs whose last value they take, on the device, when left out.
        """
        options = self._core.options(push_constants, outputs, timeout)
        return _answers(Pipeline(self._core, model, inputs, options, feedback, return_errors, max_in_flight))

    def get_model(self, model: Model | str, *, timeout: float | None = None) -> Model:
        return complete(self._core.get_model(model, timeout))

    def list_models(self, *, timeout: float | None = None) -> list[Model]:
        """Every version of every name, and the unnamed models."""
        return complete(self._core.list_models(timeout))

    def list_broken_models(self, *, timeout: float | None = None) -> list[BrokenModel]:
        """The files in the server's model folder that it cannot serve."""
        return complete(self._core.list_broken_models(timeout))

    def delete_model(self, model: Model | str, *, timeout: float | None = None) -> None:
        """Delete one version or, given a bare name, all of them."""
        complete(self._core.delete_model(model, timeout))

    def server_info(self, *, timeout: float | None = None) -> ServerInfo:
        return complete(self._core.server_info(timeout))


def _answers(pipeline: Pipeline) -> Generator[Any, None, None]:
    try:
        while (answer := complete(pipeline.next())) is not None:
            yield answer
    finally:
        pipeline.close()
