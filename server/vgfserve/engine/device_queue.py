"""The one place where the engine waits for the device, and so the one that sees it hang.

The event loop itself copies, submits and polls small, quick work: waking a thread and passing it the GIL
would take longer than the device does. Other work goes to threads, which copy it and wait for it.
"""

import asyncio
import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue

from vgfserve.engine.batch_queue import BatchQueue
from vgfserve.engine.slot import Slot
from vgfserve.protocol.board import Activity
from vgfserve.protocol.settings import Settings
from vgfserve.runtime import DeviceLostError, DeviceTimeoutError, hosting

BATCHES_IN_FLIGHT = 3
POLL_SECONDS = hosting.POLL_SECONDS  # the longest that the loop stays awake for one piece of work
_SLICES = 10


class Work(ABC):
    """One run of one slot."""

    starts_quickly = False  # whether the event loop may call `start`
    ends_quickly = False  # whether it may also poll for the end, and call `collect`
    error: Exception | None = None
    submitted = 0.0  # just before the device got it
    accepted = 0.0  # just after
    gpu_seconds = 0.0

    def __init__(self, queue: BatchQueue, slot: Slot) -> None:
        self.queue = queue
        self.slot = slot
        self.digest = queue.model.digest

    @abstractmethod
    def start(self) -> None:
        """Copies the inputs in, sets `submitted`, and submits."""

    @abstractmethod
    def collect(self) -> None:
        """Copies the outputs out."""

    @abstractmethod
    def finished(self) -> None:
        """Called on the event loop, whatever happened."""


class DeviceQueue:
    def __init__(
        self,
        settings: Settings,
        activity: Activity,
        lost: Callable[[str, str], None],
        *,
        generates_code_late: bool,
    ) -> None:
        """`lost` is the observer's `device_lost`. A CPU's driver generates code in a slot's first run."""
        self._loop = asyncio.get_running_loop()
        self._activity = activity
        self.isolated: frozenset[str] = frozenset()  # models that share the device with no other
        self._settings = settings
        self._generates_code_late = generates_code_late
        self._lost = lost
        self._held_back: deque[Work] = deque()  # by a model that is isolated
        self._unfinished: list[Work] = []
        # Only the loop or only the threads have work, so that it is waited for in the order of its running.
        self._polled: deque[Work] = deque()
        self._with_threads = 0
        self._poll_is_due = False
        self._submitted: SimpleQueue[Work] = SimpleQueue()
        self._last_end = 0.0
        self._copiers = ThreadPoolExecutor(BATCHES_IN_FLIGHT, "vgf-copy")
        threading.Thread(target=self._wait_for_work, name="vgf-device", daemon=True).start()

    def run(self, work: Work) -> None:
        if self._held_back or (self.isolated and self._must_wait(work)):
            self._held_back.append(work)
        else:
            self._launch(work)

    def check(self, error: Exception) -> None:
        """Give it every error that the device may have caused."""
        # A loss shows in whatever call comes next, so it says nothing of its cause.
        if isinstance(error, DeviceLostError | DeviceTimeoutError):
            self._lost(f"the device was lost: {error}", "")

    def _must_wait(self, work: Work) -> bool:
        together = {each.digest for each in (work, *self._unfinished)}
        return len(together) > 1 and not together.isdisjoint(self.isolated)

    def _launch(self, work: Work) -> None:
        self._unfinished.append(work)
        self._activity.enter(work.digest)
        if self._with_threads or not work.ends_quickly or work.slot.is_long:
            self._stop_polling()
            self._with_threads += 1
            # Submitting a long run, or behind one, may wait for the device.
            if work.starts_quickly and not any(each.slot.is_long for each in self._unfinished):
                self._start_for_thread(work)
            else:
                self._copiers.submit(self._start_for_thread, work)
            if work.slot.is_long:
                self._watch_submit(weakref.ref(work), _SLICES)
        elif _start(work):
            self._polled.append(work)
            self._poll_soon()
        else:
            self._loop.call_soon(self._finish, work)

    def _watch_submit(self, reference: "weakref.ref[Work]", slices: int) -> None:
        """A device that hangs may never let a long run's submit return, and so never be waited for."""
        work = reference()  # a timer must not keep its requests' bytes
        if work is None or work.accepted:
            return
        ahead = (each for each in self._unfinished if each.accepted or each.slot.is_long)
        # Time spent copying, or behind other work, is not this one's.
        if work.submitted and not any(0 < each.submitted < work.submitted for each in ahead):
            slices -= 1
        if slices < 0:
            self._report_hang(work)
        else:
            self._loop.call_later(self._seconds_for(work) / _SLICES, self._watch_submit, reference, slices)

    def _poll_soon(self) -> None:
        if not self._poll_is_due:
            self._poll_is_due = True
            self._loop.call_soon(self._poll)

    def _poll(self) -> None:
        self._poll_is_due = False
        # Each that finishes starts another. A quick device would keep the loop here until no rows were left.
        for _ in range(len(self._polled)):
            if not self._polled:  # the threads have taken the rest
                return
            work = self._polled[0]
            try:
                if not work.slot.execution.done():
                    if time.monotonic() < max(work.submitted, self._last_end) + POLL_SECONDS:
                        self._poll_soon()
                    else:
                        self._stop_polling()
                    return
                self._collect(work)
            except Exception as error:
                work.error = error
            self._finish(self._polled.popleft())

    def _stop_polling(self) -> None:
        while self._polled:
            self._with_threads += 1
            self._submitted.put(self._polled.popleft())

    def _start_for_thread(self, work: Work) -> None:
        if _start(work):
            self._submitted.put(work)
        else:
            self._loop.call_soon_threadsafe(self._take_back, work)

    def _wait_for_work(self) -> None:
        while True:
            work = self._submitted.get()
            try:
                _wait(work, self._seconds_for(work))
                self._collect(work)
            except Exception as error:
                work.error = error
            self._loop.call_soon_threadsafe(self._take_back, work)
            del work  # or it would keep its requests' bytes until the next one comes

    def _seconds_for(self, work: Work) -> float:
        """How long it may have the device before that counts as a hang."""
        seconds = self._settings.max_run_seconds
        if work.slot.has_run or not self._generates_code_late:
            return seconds
        # Our own kernels always end. A shader may not, but its build has generated its code once already.
        is_shader = work.queue.model.files.has_shaders
        return seconds + (2 * work.slot.build_seconds if is_shader else self._settings.max_compile_seconds)

    def _collect(self, work: Work) -> None:
        work.slot.has_run = True
        end = time.monotonic()
        # Time spent behind the work before is not this one's.
        work.gpu_seconds = end - max(work.submitted, self._last_end)
        self._last_end = end
        work.collect()

    def _take_back(self, work: Work) -> None:
        self._with_threads -= 1
        self._finish(work)

    def _finish(self, work: Work) -> None:
        if isinstance(work.error, DeviceTimeoutError):
            self._report_hang(work)
        elif work.error:
            self.check(work.error)
        elif work.gpu_seconds < work.queue.quickest_seconds:
            work.queue.quickest_seconds = work.gpu_seconds
        self._unfinished.remove(work)
        self._activity.leave(work.digest)
        while self._held_back and not self._must_wait(self._held_back[0]):
            self._launch(self._held_back.popleft())
        work.finished()

    def _report_hang(self, work: Work) -> None:
        # The device keeps the order of submission, but threads that submit at once may swap places.
        accepted = work.accepted or time.monotonic()
        ahead = {each.digest for each in self._unfinished if 0 < each.submitted <= accepted}
        seconds = self._settings.max_run_seconds
        self._lost(
            f"the device hung: a batch ran for longer than {seconds:g} s (--max-run-seconds)",
            work.digest if ahead == {work.digest} else "",
        )


def _wait(work: Work, seconds: float) -> None:
    """In slices, since the clock runs on while the server is suspended. That then costs only one."""
    for _ in range(_SLICES - 1):
        with suppress(DeviceTimeoutError):
            work.slot.execution.wait(seconds / _SLICES)
            return
    work.slot.execution.wait(seconds / _SLICES)


def _start(work: Work) -> bool:
    try:
        work.start()
    except Exception as error:
        work.error = error
    work.accepted = time.monotonic()
    return work.error is None
