"""Command buffers that are recorded once and submitted many times, and timestamps within them."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from vgfserve.gpu.api import Handle, Struct, struct, vk
from vgfserve.gpu.commands import Recorder
from vgfserve.gpu.device import Device, Queue, Scope, temporary
from vgfserve.gpu.errors import DeviceError, DeviceLostError
from vgfserve.gpu.fence import Fence
from vgfserve.gpu.memory import Need, allocate_spans

Part = tuple[Queue, Callable[[Recorder], None]]

KEPT_RECORDINGS = 4


class Commands(NamedTuple):
    """A command buffer that is short enough for one submit."""

    handle: Handle
    seconds: float  # an estimate


@dataclass(frozen=True)
class _Recorded:
    """One part of a job."""

    queue: Queue
    commands: list[Commands]
    submits: list[tuple[Struct, Handle]]  # each with its fence, if any


class CommandPool:
    """For one thread at a time. Its command buffers last until they are freed, or its scope ends."""

    def __init__(self, scope: Scope, family: int) -> None:
        self._device = scope.device
        self._handle = scope.create("CommandPool", struct("VkCommandPoolCreateInfo", queueFamilyIndex=family))

    def record(self, write: Callable[[Recorder], None]) -> list[Commands]:
        """One command buffer, or several if the commands are too long for one submit."""
        recorded = []

        def end(recorder: Recorder) -> None:
            self._device.check(vk.vkEndCommandBuffer(recorder.handle), "vkEndCommandBuffer")
            recorded.append(Commands(recorder.handle, recorder.seconds))

        def turn_over(recorder: Recorder) -> Handle:
            end(recorder)
            return self._begin()

        recorder = Recorder(self._device, self._begin(), turn_over)
        write(recorder)
        end(recorder)
        return recorded

    def free(self, recorded: Sequence[Commands]) -> None:
        handles = [each.handle for each in recorded]
        self._device.call("vkFreeCommandBuffers", self._handle, len(handles), handles)

    def _begin(self) -> Handle:
        created = vk.ffi.new("VkCommandBuffer*")
        request = struct("VkCommandBufferAllocateInfo", commandPool=self._handle, commandBufferCount=1)
        self._device.call("vkAllocateCommandBuffers", request, created)
        begin = struct("VkCommandBufferBeginInfo")
        self._device.check(vk.vkBeginCommandBuffer(created[0], begin), "vkBeginCommandBuffer")
        return created[0]


class Submitter:
    """Runs one job at a time. A job is a list of parts, each on its own queue and after the one before.
    A part is one submit, unless it is too long for that.

    Wait for a job through `fence`, which must be the newest object of its scope.
    """

    def __init__(self, scope: Scope) -> None:
        self.capacity = KEPT_RECORDINGS
        self._device = scope.device
        families = {queue.family for queue in self._device.queues}
        self._pools = {family: CommandPool(scope, family) for family in families}
        self._links = [
            scope.create("Semaphore", struct("VkSemaphoreCreateInfo")) for _ in self._device.queues[1:]
        ]
        self._recordings: OrderedDict[Hashable, list[_Recorded]] = OrderedDict()
        self.fence = Fence(scope)

    def has(self, key: Hashable) -> bool:
        return key in self._recordings

    def record(self, key: Hashable, parts: Sequence[Part]) -> None:
        """Record a job under a key. Only the `capacity` most recently submitted are kept."""
        while len(self._recordings) >= self.capacity:
            self.forget(next(iter(self._recordings)))
        recorded = []
        for position, (queue, write) in enumerate(parts):
            commands = self._pools[queue.family].record(write)
            waits = [self._links[position - 1]] if position else []
            signals = [self._links[position]] if position < len(parts) - 1 else []
            recorded.append(_Recorded(queue, commands, self._submits(commands, waits, signals)))
        self._recordings[key] = recorded

    def forget(self, key: Hashable) -> None:
        for old in self._recordings.pop(key, ()):
            self._pools[old.queue.family].free(old.commands)

    def submit(self, key: Hashable, first: Sequence[Commands] = ()) -> None:
        """Other command buffers may go `first`, if the job has only one part."""
        device = self._device
        device.check_alive()
        self._recordings.move_to_end(key)
        parts = self._recordings[key]
        if first:
            [only] = parts
            parts = [replace(only, submits=self._submits([*first, *only.commands]))]
        self.fence.reset()
        has_begun = False
        try:
            for part in parts:
                with part.queue.lock:  # throughout, so that no other job's commands come between
                    # One call for each, since Mesa merges those of one call into one job of the kernel's.
                    for submit, fence in part.submits:
                        if result := vk.vkQueueSubmit(part.queue.handle, 1, submit, fence):
                            device.check(result, "vkQueueSubmit")
                        has_begun = True
            self.fence.pending = True
        except BaseException as error:
            if has_begun:  # what is running has no fence, so nothing can be freed safely
                device.abandon()
                if isinstance(error, DeviceError):
                    raise DeviceLostError(f"a run could not go on: {error}; create a new context") from error
            raise

    def _submits(
        self, commands: Sequence[Commands], waits: Sequence[Handle] = (), signals: Sequence[Handle] = ()
    ) -> list[tuple[Struct, Handle]]:
        """As few as are each short enough. A part that signals no other is the last, and gets the fence."""
        limit, total = self._device.pace.submit_seconds, 0.0
        groups: list[list[Handle]] = [[]]
        for handle, seconds in commands:
            total += seconds
            if total > limit and groups[-1]:
                groups.append([])
                total = seconds
            groups[-1].append(handle)
        submits = []
        for group in groups:
            is_last = group is groups[-1]
            submit = struct(
                "VkSubmitInfo",
                pWaitSemaphores=waits,
                pWaitDstStageMask=[vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT] * len(waits),
                pCommandBuffers=group,
                pSignalSemaphores=signals if is_last else [],
            )
            submits.append((submit, self.fence.handle if is_last and not signals else vk.NULL))
            waits = []  # a wait holds back all that follows on the queue
        return submits


def run_once(device: Device, write: Callable[[Recorder], None]) -> None:
    """Record commands, run them after all earlier work, and wait until the host can read their results."""

    def ordered(recorder: Recorder) -> None:
        recorder.finish_earlier(always=True)
        write(recorder)
        recorder.finish_earlier()
        recorder.show_to_host()

    with temporary(device) as scope:
        submitter = Submitter(scope)
        submitter.record(None, [(device.queue, ordered)])
        submitter.submit(None)
        submitter.fence.wait()


class Stopwatch:
    """Device timestamps. The device copies them to mapped memory, because asking for them on the host
    costs a call for each run and makes some drivers wait for all other work."""

    def __init__(self, scope: Scope, count: int) -> None:
        physical = scope.device.physical
        self._count = count
        self._mask = (1 << physical.families[scope.device.queue.family].timestampValidBits) - 1
        self._tick_seconds: float = physical.limits.timestampPeriod * 1e-9
        description = struct("VkQueryPoolCreateInfo", queryType=vk.VK_QUERY_TYPE_TIMESTAMP, queryCount=count)
        self._pool = scope.create("QueryPool", description)
        [self._results] = allocate_spans(scope, [Need(8 * count)], host=True)
        self._results.mapped[:] = 0

    def start(self, recorder: Recorder) -> None:
        vk.vkCmdResetQueryPool(recorder.handle, self._pool, 0, self._count)
        self.mark(recorder, 0)

    def mark(self, recorder: Recorder, index: int) -> None:
        """Note when everything recorded so far has finished."""
        if self._mask:
            vk.vkCmdWriteTimestamp(
                recorder.handle, vk.VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, self._pool, index
            )

    def publish(self, recorder: Recorder) -> None:
        if self._mask:
            flags = vk.VK_QUERY_RESULT_64_BIT | vk.VK_QUERY_RESULT_WAIT_BIT
            results = self._results
            vk.vkCmdCopyQueryPoolResults(
                recorder.handle, self._pool, 0, self._count, results.buffer, results.offset, 8, flags
            )

    def intervals(self) -> list[float]:
        """Seconds from each mark to the next."""
        ticks = self._results.mapped.view(np.uint64).tolist()
        return [((end - start) & self._mask) * self._tick_seconds for start, end in pairwise(ticks)]
