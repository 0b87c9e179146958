"""What a client does, written once for both transports."""

import itertools
import time
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias, TypeVar

import grpc
import numpy as np

from . import _fork
from ._arrays import UNTYPED
from ._encoder import MAPPINGS, Inputs, PushConstants, RequestOptions
from ._errors import VgfError, client_closed, invalid
from ._files import InlineModel, ModelFiles, Progress, Source
from ._generated import workload_service_pb2 as pb
from ._stream import Purpose, Reference, Stream, StreamPool, as_results
from ._tls_mismatch import explain
from ._transport import Transport
from ._types import (
    BrokenModel,
    Model,
    Outputs,
    Profile,
    Results,
    ServerInfo,
    read_model,
    read_profile,
    read_server_info,
)

_T = TypeVar("_T")
Runnable: TypeAlias = Model | str | InlineModel

# A server that is stopping may cancel its calls.
_CONNECTION_LOST = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)
_FOR_EVER_SECONDS = 1e9  # much more overflows gRPC's clock, and the call expires at once


def deadline_after(timeout: float | None) -> float | None:
    return None if timeout is None else time.monotonic() + timeout


def _time_left(deadline: float | None) -> float | None:
    return None if deadline is None else deadline - time.monotonic()


def reference_to(model: Runnable) -> Reference:
    if isinstance(model, (str, InlineModel)):
        return model
    if isinstance(model, Model):
        return str(model)
    raise TypeError(f"expected a Model, a reference or an InlineModel, got {type(model).__name__}")


def _has_untyped(purpose: Purpose, inputs: Any) -> bool:
    if purpose is Purpose.RUNS:
        inputs = inputs.values() if isinstance(inputs, MAPPINGS) else ()
    for value in inputs:  # noqa: SIM110  (`any` with a generator costs over a microsecond)
        if type(value) is not np.ndarray and isinstance(value, UNTYPED):
            return True
    return False


class Core:
    def __init__(
        self, transport: Transport, timeout: float | None, reconnect_timeout: float, *, uses_tls: bool
    ) -> None:
        self.transport = transport
        self.request_ids = itertools.count(1)
        self._timeout = timeout
        self._reconnect_timeout = reconnect_timeout
        self._uses_tls = uses_tls
        self.pool = StreamPool()
        self.is_closed = False
        _fork.register(self)

    def before_fork(self) -> None:
        if self.transport.before_fork():
            self.pool.clear()

    def after_fork_in_child(self) -> None:
        self.transport.after_fork_in_child()
        self.pool.forget()

    def close(self) -> None:
        self.is_closed = True
        self.pool.clear()

    def options(
        self, push_constants: PushConstants | None, outputs: Iterable[str] | None, timeout: float | None
    ) -> RequestOptions:
        names = None if outputs is None else [outputs] if isinstance(outputs, str) else list(outputs)
        return RequestOptions(push_constants, names, self._seconds(timeout))

    async def persist(self, attempt: Callable[[], Awaitable[_T]], deadline: float | None) -> _T:
        """Repeat `attempt` while the connection is at fault. The first repeat is at once, and always made."""
        pause, give_up = 0.0, None
        while not self.is_closed:
            try:
                self.transport.check()
                return await attempt()
            except VgfError as error:
                if error.code not in _CONNECTION_LOST:
                    raise
                now = time.monotonic()
                if give_up is None:
                    give_up = now + self._reconnect_timeout
                    self.pool.clear()  # its streams may have broken too
                elif now + pause > (give_up if deadline is None else min(give_up, deadline)):
                    explained = await self.transport.offload(partial(explain, error, uses_tls=self._uses_tls))
                    if explained is error:
                        raise
                    raise explained from None
            await self.transport.sleep(pause)
            pause = min(2 * pause + 0.01, 0.25)
        raise client_closed()

    async def open(
        self,
        reference: Reference,
        purpose: Purpose,
        deadline: float | None,
        feedback: Mapping[str, str] | None = None,
    ) -> Stream:
        stream = Stream(self.transport.duplex(), reference, purpose)
        try:
            await stream.open(feedback, deadline)
        except BaseException:
            stream.close()
            raise
        return stream

    def run(self, model: Runnable, inputs: Inputs, options: RequestOptions) -> Coroutine[Any, Any, Outputs]:
        return self._exchange(model, Purpose.RUNS, "", inputs, options)

    async def call(
        self, model: Runnable, method: str, arguments: tuple[Any, ...], options: RequestOptions
    ) -> Results:
        return as_results(await self._exchange(model, Purpose.CALLS, method, arguments, options))

    async def _exchange(
        self, model: Runnable, purpose: Purpose, method: str, inputs: Any, options: RequestOptions
    ) -> Outputs:
        """One request with no state, on a stream of the pool."""
        request_id = next(self.request_ids)
        reference, deadline = reference_to(model), deadline_after(options.timeout)
        # Lists take the model's types, which a new version may have changed since a stream was opened.
        needs_fresh_types = isinstance(model, str) and ":" not in model and _has_untyped(purpose, inputs)

        async def attempt() -> Outputs | VgfError:
            stream = self.pool.take(reference, purpose) or await self.open(reference, purpose, deadline)
            try:
                if needs_fresh_types:
                    stream.model = await self.get_model(str(reference), _time_left(deadline), brief=True)
                if purpose is Purpose.RUNS:
                    stream.send(stream.encoder.run(request_id, inputs, stream.model, options))
                else:
                    stream.send(stream.encoder.call(request_id, method, inputs, stream.model, options))
                answer = await stream.receive(deadline)
            except BaseException:
                stream.close()
                raise
            self.pool.give_back(stream)
            return answer

        # An error that the server gave as its answer is final: resending a request that lost one
        # replica its device could do the same to the next.
        answer = await self.persist(attempt, deadline)
        if isinstance(answer, VgfError):
            raise answer
        return answer

    async def _unary(self, method: str, request: Callable[[], Any], deadline: float | None) -> Any:
        return await self.persist(
            lambda: self.transport.call(method, request(), _time_left(deadline)), deadline
        )

    def _deadline(self, timeout: float | None) -> float | None:
        return deadline_after(self._seconds(timeout))

    def _seconds(self, timeout: float | None) -> float | None:
        seconds = self._timeout if timeout is None else timeout
        return None if seconds is None or seconds > _FOR_EVER_SECONDS else seconds

    async def upload(
        self,
        source: Source,
        name: str | None,
        modules: Mapping[str, Source] | None,
        progress: Progress | None,
        timeout: float | None,
    ) -> Model:
        deadline = self._deadline(timeout)
        files = await self.transport.offload(lambda: ModelFiles(source, modules))

        async def offer(wanted: Collection[str]) -> Any:
            return await self._unary(
                "UploadModel", lambda: files.upload_messages(name or "", wanted, progress), deadline
            )

        response = await offer(())
        if response.missing:
            response = await offer(response.missing)
        if response.missing:  # evicted meanwhile, or this replica has a store of its own
            response = await offer(files.digests)
        return read_model(response.model)

    async def get_model(self, model: Model | str, timeout: float | None, *, brief: bool = False) -> Model:
        request = pb.GetModelRequest(model=str(model), brief=brief)
        return read_model((await self._unary("GetModel", lambda: request, self._deadline(timeout))).model)

    async def list_models(self, timeout: float | None) -> list[Model]:
        response = await self._unary("ListModels", pb.ListModelsRequest, self._deadline(timeout))
        return [read_model(model) for model in response.models]

    async def list_broken_models(self, timeout: float | None) -> list[BrokenModel]:
        response = await self._unary("ListModels", pb.ListModelsRequest, self._deadline(timeout))
        return [BrokenModel(broken.name, broken.version, broken.reason) for broken in response.broken]

    async def delete_model(self, model: Model | str, timeout: float | None) -> None:
        request = pb.DeleteModelRequest(model=str(model))
        await self._unary("DeleteModel", lambda: request, self._deadline(timeout))

    async def load_model(self, name: str, timeout: float | None) -> Model:
        return read_model((await self._manage("LoadModel", timeout, model=name)).model)

    async def unload_model(self, name: str, timeout: float | None) -> None:
        await self._manage("UnloadModel", timeout, model=name)

    async def pin_model(self, model: Model | str, timeout: float | None, *, clear: bool = False) -> Model:
        return read_model((await self._manage("PinModel", timeout, model=str(model), clear=clear)).model)

    async def rollback_model(self, model: Model | str, timeout: float | None) -> Model:
        deadline = self._deadline(timeout)
        if ":" not in str(model):  # with a version, a request that is sent again goes back only once
            model = await self.get_model(model, timeout, brief=True)
        return read_model((await self._manage("RollbackModel", _time_left(deadline), model=str(model))).model)

    async def _manage(self, call: str, timeout: float | None, **fields: Any) -> Any:
        """For the calls that an older server lacks."""
        request = getattr(pb, f"{call}Request")(**fields)
        try:
            return await self._unary(call, lambda: request, self._deadline(timeout))
        except VgfError as error:
            if error.code is grpc.StatusCode.UNIMPLEMENTED:
                raise VgfError(error.code, f"the server is too old for {call}; upgrade it") from None
            raise

    async def profile(
        self,
        model: Model | str,
        method: str | None,
        batch_size: int,
        shapes: Mapping[str, Sequence[int]] | None,
        timeout: float | None,
    ) -> Profile:
        if not 0 < batch_size < 1 << 32:
            raise invalid(f"a batch cannot have {batch_size} rows")
        inputs = [pb.Tensor(name=name, shape=shape) for name, shape in (shapes or {}).items()]
        fields = {"model": str(model), "method": method, "batch_size": batch_size, "inputs": inputs}
        return read_profile(await self._manage("ProfileModel", timeout, **fields))

    async def server_info(self, timeout: float | None) -> ServerInfo:
        response = await self._unary("GetServerInfo", pb.GetServerInfoRequest, self._deadline(timeout))
        return read_server_info(response)
