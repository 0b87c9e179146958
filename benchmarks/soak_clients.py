"""The soak's clients. Each checks every answer, and says what alone could excuse each of its errors."""

import asyncio
import itertools
import random
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager
from pathlib import Path
from typing import NamedTuple

import grpc
import numpy as np
import tritonclient.grpc.aio as triton
from grpc import StatusCode
from tritonclient.utils import InferenceServerException

from benchmarks.soak_killer import ENGINE, FRONT_END
from tests.engine.tally import INITIAL, TALLY
from tests.support.served import adder
from vgfclient import AsyncClient, Client, Outputs, VgfError, _wire
from vgfclient._generated import workload_service_pb2 as pb

# In int32 elements. The second goes through the copy threads, and the third in two chunks each way.
LENGTHS = {"fixed": 16_384, "copied": 100_000, "chunked": _wire.CHUNK_BYTES // 4 + 1000}
QUEUED_REQUESTS = 64
QUEUED_BYTES = QUEUED_REQUESTS * 2 * 4 * LENGTHS["fixed"]  # each has an input and an output
FLOOD_STREAMS = 10  # each could fill the queue alone
VERSIONS = 3
REGION = "soak"
# Past any web proxy; and not shared, or one round's back-off would fail the next.
OWN_CONNECTION = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]

Round = Callable[[], Awaitable[None]]


class Failure(NamedTuple):
    client: str
    code: StatusCode
    message: str
    start: float
    end: float
    excuses: tuple[str, ...]  # the kinds of process whose end, between those times, would explain it


class Clients:
    """Each kind of client is a method, which does one round. Every request has an input of its own."""

    _client: AsyncClient

    def __init__(self, address: str, region: Path) -> None:
        self.counts: Counter[str] = Counter()
        self.right: Counter[str] = Counter()  # answers, by client
        self.wrong: Counter[str] = Counter()
        self.failures: list[Failure] = []
        self._address = address
        # A client whose front end is killed may reconnect to one that hangs, and must outlast that.
        self._options = {"reconnect_timeout": 30}
        self._files = [adder(value, (LENGTHS["fixed"],)) for value in range(1, VERSIONS + 1)]
        self._starts = itertools.count()
        self._region = region
        self._shared = np.memmap(region, np.int32, "w+", shape=(2, LENGTHS["copied"]))

    async def prepare(self) -> None:
        async with AsyncClient(self._address) as client:
            for name, length in LENGTHS.items():
                await client.upload(adder(1, (length,)), name)
            await client.upload(self._files[0], "swapped")
            await client.upload(TALLY, "tally")
        # Only this once, so every front end that starts later must get it from the supervisor.
        async with self._kserve_client() as kserve:
            await kserve.register_system_shared_memory(REGION, f"/{self._region.name}", self._shared.nbytes)

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[list[tuple[Round, float]]]:
        """Gives each round, with the pause that follows it."""
        options = [*OWN_CONNECTION, ("grpc.max_reconnect_backoff_ms", 1000)]
        async with (
            AsyncClient(self._address, **self._options) as self._client,
            grpc.aio.insecure_channel(self._address, options) as channel,
        ):
            self._run_workload = channel.stream_stream(f"/{_wire.SERVICE}/RunWorkload")
            yield [
                *[(self.cancel, 0.02)] * 4,
                *[(self.keep_tally, 0.1)] * 3,
                (self.flood, 2),
                (self.leave_early, 0.5),
                (self.feed_back, 0.2),
                (self.call_without_state, 0.05),
                (self.send_large, 0.5),
                (self.follow_swaps, 0.2),
                (self.swap, 3),
                (self.use_kserve, 0.3),
                (self.use_shared_memory, 0.3),
            ]

    async def flood(self) -> None:
        """Ten times what may be queued, at once, on a new connection."""

        async def stream() -> None:
            requests = [self._request() for _ in range(QUEUED_REQUESTS)]
            await self._stream("flood", client, "fixed", requests, 1)

        async with AsyncClient(self._address, **self._options) as client:
            await asyncio.gather(*(stream() for _ in range(FLOOD_STREAMS)))
        self.counts["connections"] += 1

    async def cancel(self) -> None:
        """Leaves a stream with a whole request, or half of one, unanswered; some have a hopeless deadline."""
        request = pb.RunWorkloadRequest(more=random.random() < 0.3, timeout_us=random.randrange(2))
        call = self._run_workload(wait_for_ready=True)
        with self._attempt("cancel", FRONT_END):
            try:
                await call.write(pb.RunWorkloadRequest(open=pb.Open(model="fixed")).SerializeToString())
                await call.read()
                await call.write(next(_wire.serialize(request, _wire.pack(self._request(), request.inputs))))
                self.counts["cancelled streams"] += 1
            except (grpc.aio.AioRpcError, asyncio.InvalidStateError):
                code, details = await call.code(), await call.details()
                is_broken = details == "Internal error from Core"  # grpc.aio's words for a failed write
                raise VgfError(StatusCode.UNAVAILABLE if is_broken else code, details) from None
            finally:
                call.cancel()

    async def leave_early(self) -> None:
        def first_answer_only() -> Outputs:
            return next(client.stream("fixed", itertools.repeat(request)))

        request = self._request()
        with self._attempt("leave_early"), Client(self._address, **self._options) as client:
            self._check_sum("leave_early", request, await asyncio.to_thread(first_answer_only), 1)
        self.counts["connections"] += 1

    async def feed_back(self) -> None:
        start, steps = self._request(), 0
        options = {"feedback": {"input_0": "output_0"}, "return_errors": True, "max_in_flight": 4}
        with self._attempt("feed_back", ENGINE, FRONT_END):
            async with aclosing(self._client.stream("fixed", [start, *[{}] * 20], **options)) as answers:
                async for answer in answers:
                    if not isinstance(answer, VgfError):
                        steps += 1
                        self._check_sum("feed_back", start, answer, steps)
                    elif not (steps and self._is_refusal(answer)):  # without the first, the rest mean nothing
                        raise answer

    async def keep_tally(self) -> None:
        """A call that was lost, run twice or given another's state shows in every answer after it."""
        cells = list(INITIAL)
        with self._attempt("keep_tally", ENGINE, FRONT_END):
            async with self._client.sequence("tally") as sequence:
                for _ in range(random.randrange(1, 60)):
                    amount, position = random.randrange(1, 1000), random.randrange(len(cells))
                    try:
                        (answer,) = await sequence.call(np.int64([amount]), np.int64([position]))
                    except VgfError as error:
                        if not self._is_refusal(error):
                            raise
                    else:
                        cells[position] += amount
                        self._check("keep_tally", answer.tolist() == cells)
                    await asyncio.sleep(0.02)
            self.counts["whole sequences"] += 1

    async def call_without_state(self) -> None:
        """The sequences' program, which must start from its initial cells even when it is run again."""
        amount = random.randrange(1, 1000)
        with self._attempt("call_without_state"):
            (answer,) = await self._client.call("tally", np.int64([amount]), np.int64([0]))
            self._check("call_without_state", answer.tolist() == [INITIAL[0] + amount, *INITIAL[1:]])

    async def send_large(self) -> None:
        request = self._request("chunked")
        with self._attempt("send_large"):
            self._check_sum("send_large", request, await self._client.run("chunked", request), 1)

    async def follow_swaps(self) -> None:
        requests = [self._request() for _ in range(8)]
        await self._stream("follow_swaps", self._client, "swapped", requests, *range(1, VERSIONS + 1))

    async def swap(self) -> None:
        self.counts["swaps"] += 1
        with self._attempt("swap"):
            model = await self._client.upload(self._files[self.counts["swaps"] % VERSIONS], "swapped")
            # If only the answer was lost, the client's second try finds the version gone.
            with self._attempt("swap", FRONT_END, excusable=StatusCode.NOT_FOUND):
                await self._client.delete_model(f"swapped:{model.version - 1}")

    async def use_kserve(self) -> None:
        with self._attempt("use_kserve", FRONT_END):
            async with self._kserve_client() as client:
                for model, timeout in (("fixed", None), ("copied", 0.002), ("copied", None)):
                    request = self._request(model)
                    tensor = triton.InferInput("input_0", [LENGTHS[model]], "INT32")
                    tensor.set_data_from_numpy(request["input_0"])
                    try:
                        result = await client.infer(model, [tensor], client_timeout=timeout)
                    except InferenceServerException as error:
                        if not timeout or error.status() != str(StatusCode.DEADLINE_EXCEEDED):
                            raise
                        self.counts["hopeless deadlines"] += 1
                    else:
                        self._check_sum("use_kserve", request, {"output_0": result.as_numpy("output_0")}, 1)

    async def use_shared_memory(self) -> None:
        source, target = self._shared
        tensor = triton.InferInput("input_0", [len(source)], "INT32").set_shared_memory(REGION, source.nbytes)
        output = triton.InferRequestedOutput("output_0")
        output.set_shared_memory(REGION, target.nbytes, source.nbytes)
        with self._attempt("use_shared_memory", FRONT_END):
            async with self._kserve_client() as client:
                for _ in range(4):
                    request = self._request("copied")
                    source[:] = request["input_0"]
                    await client.infer("copied", [tensor], outputs=[output])
                    self._check_sum("use_shared_memory", request, {"output_0": target}, 1)

    async def _stream(
        self, name: str, client: AsyncClient, model: str, requests: list[dict[str, np.ndarray]], *added: int
    ) -> None:
        answers = client.stream(model, requests, max_in_flight=len(requests), return_errors=True)
        with self._attempt(name):
            sent = iter(requests)
            async for answer in answers:
                request = next(sent)
                with self._attempt(name):
                    if isinstance(answer, VgfError):
                        raise answer
                    self._check_sum(name, request, answer, *added)
            self.wrong[name] += len(list(sent))  # never answered

    @contextmanager
    def _attempt(
        self, client: str, *excuses: str, excusable: StatusCode = StatusCode.UNAVAILABLE
    ) -> Iterator[None]:
        """Notes an error for judging later, when the killer knows what ended at the time."""
        start = time.monotonic()
        try:
            yield
        except (VgfError, InferenceServerException) as error:
            if isinstance(error, InferenceServerException):
                error = VgfError(StatusCode[error.status().removeprefix("StatusCode.")], error.message())
            if not self._is_refusal(error):
                excuses = excuses if error.code is excusable else ()
                self.failures.append(
                    Failure(client, error.code, str(error), start, time.monotonic(), excuses)
                )

    def _is_refusal(self, error: VgfError) -> bool:
        """For overload, which any client may meet. They are counted."""
        is_refusal = error.code is StatusCode.RESOURCE_EXHAUSTED and "--max-queued-bytes" in error.message
        self.counts["refusals for overload"] += is_refusal
        return is_refusal

    def _kserve_client(self) -> triton.InferenceServerClient:
        return triton.InferenceServerClient(self._address, channel_args=OWN_CONNECTION)

    def _request(self, model: str = "fixed") -> dict[str, np.ndarray]:
        return {"input_0": np.arange(LENGTHS[model], dtype=np.int32) + 16 * next(self._starts) % (1 << 30)}

    def _check_sum(
        self, client: str, request: dict[str, np.ndarray], answer: dict[str, np.ndarray], *added: int
    ) -> None:
        self._check(client, any(np.array_equal(answer["output_0"], request["input_0"] + x) for x in added))

    def _check(self, client: str, is_right: bool) -> None:
        self.right[client] += is_right
        self.wrong[client] += not is_right
