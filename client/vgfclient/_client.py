"""The blocking client."""

import weakref
from collections import abc
from collections.abc import Generator, Iterable, Mapping
from typing import Any, Self

import grpc

from ._blocking import BlockingTransport, complete
from ._channel import DEFAULT_ADDRESS, Connection, Tls
from ._core import Core, Runnable
from ._encoder import Inputs, PushConstants
from ._errors import warn_of
from ._files import Progress, Source
from ._pipeline import Pipeline
from ._sequence import Sequence
from ._types import BrokenModel, Model, Outputs, Profile, Results, ServerInfo


class Client:
    """A thread-safe connection to a server, or to several replicas of one. Failures raise `VgfError`.

    `address` is "host:port", any gRPC target, or a list of "host:port"; streams are balanced over all
    that it resolves to. `timeout` is the default for every method's own, in seconds. While no server can be
    reached, a call keeps trying for `reconnect_timeout` seconds.
    """

    def __init__(
        self,
        address: str | abc.Sequence[str] = DEFAULT_ADDRESS,
        *,
        token: str | None = None,
        tls: Tls | None = None,
        timeout: float | None = None,
        reconnect_timeout: float = 5.0,
    ) -> None:
        self._transport = BlockingTransport(Connection(grpc, address, tls, token))
        self._core = Core(self._transport, timeout, reconnect_timeout, uses_tls=tls is not None)
        # Each idle stream has a thread, which would outlive a client that is dropped without `close`.
        weakref.finalize(self, self._core.pool.clear)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Calls that are under way fail with CANCELLED."""
        self._core.close()
        self._transport.close()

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
        `progress(sent, total)` counts their bytes, from another thread. The model's `warnings`, if it has
        any, are issued as one `VgfWarning`.
        """
        return warn_of(complete(self._core.upload(source, name, modules, progress, timeout)))

    def call(
        self,
        model: Runnable,
        *arguments: Any,
        method: str = "forward",
        push_constants: PushConstants | None = None,
        timeout: float | None = None,
    ) -> Results:
        """Call one of `model.methods` as PyTorch would, and return its results, always as a tuple.

        Models, arrays and batches are as for `run`. A model with state starts from its initial state.
        """
        options = self._core.options(push_constants, None, timeout)
        return complete(self._core.call(model, method, arguments, options))

    def sequence(self, model: Runnable, *, timeout: float | None = None) -> Sequence:
        """Open a copy of the model's state, for calls that build on each other. Use it in a `with` block.

        `timeout` is for the opening, and is the default for each call.
        """
        return Sequence(self._core, model, timeout)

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
        """The versions that the server cannot serve, in its model folder and in its store."""
        return complete(self._core.list_broken_models(timeout))

    def delete_model(self, model: Model | str, *, timeout: float | None = None) -> None:
        """Delete one version or, given a bare name, all of them."""
        complete(self._core.delete_model(model, timeout))

    def load_model(self, name: str, *, timeout: float | None = None) -> Model:
        """Warm the version that `name` means on one replica, and return it. This undoes `unload_model`."""
        return warn_of(complete(self._core.load_model(name, timeout)))

    def unload_model(self, name: str, *, timeout: float | None = None) -> None:
        """Stop serving `name` on one replica, until it is loaded or uploaded to, or the replica restarts."""
        complete(self._core.unload_model(name, timeout))

    def pin_model(self, model: Model | str, *, timeout: float | None = None) -> Model:
        """Make the bare name mean this version on every replica. It returns once the version is warm."""
        return warn_of(complete(self._core.pin_model(model, timeout)))

    def unpin_model(self, name: str, *, timeout: float | None = None) -> Model:
        """Let `name` mean its newest sound version again, and return that."""
        return warn_of(complete(self._core.pin_model(name, timeout, clear=True)))

    def rollback_model(self, model: Model | str, *, timeout: float | None = None) -> Model:
        """Pin the newest sound version before this one, or before the one that a bare name means."""
        return warn_of(complete(self._core.rollback_model(model, timeout)))

    def profile(
        self,
        model: Model | str,
        *,
        method: str | None = None,
        batch_size: int = 1,
        shapes: Mapping[str, abc.Sequence[int]] | None = None,
        timeout: float | None = None,
    ) -> Profile:
        """Time each kernel of `method`, or of what `run` runs, on the server's device.

        `shapes` gives one row's shape of each dynamic input, by name.
        """
        return complete(self._core.profile(model, method, batch_size, shapes, timeout))

    def server_info(self, *, timeout: float | None = None) -> ServerInfo:
        return complete(self._core.server_info(timeout))


def _answers(pipeline: Pipeline) -> Generator[Any, None, None]:
    try:
        while (answer := complete(pipeline.next())) is not None:
            yield answer
            pipeline.check()
    finally:
        pipeline.close()
