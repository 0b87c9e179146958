"""Device faults that a test switches on in a running server or engine, by making files in a folder."""

import os
import signal
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support.children import in_children


class Faults:
    """The test's side. Start a server with `prelude`, or `plant` them in the test's own process."""

    def __init__(self, folder):
        self.folder = folder / "faults"
        self.folder.mkdir(parents=True)
        self.prelude = in_children("engine", f"from {__name__} import plant; plant({str(self.folder)!r})")

    def set(self, name):
        (self.folder / name).touch()

    def clear(self, name):
        (self.folder / name).unlink()

    def is_set(self, name):
        return (self.folder / name).exists()

    @contextmanager
    def during(self, name):
        self.set(name)
        try:
            yield
        finally:
            self.clear(name)

    def count(self, name):
        """Of "submits", "builds", "held-polls", "held-waits", "quick-polls" or "held-builds" so far."""
        return (self.folder / name).stat().st_size if self.is_set(name) else 0


def plant(folder, patch=setattr):
    """The engine's side."""
    from vgfserve import runtime
    from vgfserve.engine.sequences import Sequence

    folder = Path(folder)
    submit, wait, stage = runtime.StagedExecution.submit, runtime.StagedExecution.wait, runtime.Session.stage
    done, expire = runtime.StagedExecution.done, Sequence._expire

    def note(name):
        with (folder / name).open("ab") as file:
            file.write(b"x")

    def hold(name):
        while (folder / name).exists():
            time.sleep(0.005)

    def faulty_submit(self, *arguments, **options):
        if (folder / "lose-on-submit").exists():
            raise runtime.DeviceLostError("VK_ERROR_DEVICE_LOST")
        if (folder / "lose-once").exists() and options.get("rows") != 0:  # at a request
            (folder / "lose-once").unlink()
            raise runtime.DeviceLostError("VK_ERROR_DEVICE_LOST")
        note("submits")
        submit(self, *arguments, **options)

    def faulty_wait(self, timeout=None):
        if (folder / "slow-device").exists():
            note("held-waits")
            hold("slow-device")
        if (folder / "lose-on-wait").exists():
            raise runtime.DeviceLostError("VK_ERROR_DEVICE_LOST")
        if (folder / "hang-on-wait").exists():
            raise runtime.DeviceTimeoutError("the device did not finish")
        wait(self, timeout)

    def faulty_done(self):
        if (folder / "slow-device").exists():
            note("held-polls")
            return False
        if (folder / "quick-device").exists():  # as a GPU is with a tiny model: done before anyone asks
            note("quick-polls")
            wait(self)
        if (folder / "lose-on-wait").exists():
            raise runtime.DeviceLostError("VK_ERROR_DEVICE_LOST")
        return done(self)

    def faulty_stage(self, batch=1, **options):
        if (folder / "no-memory-once").exists() or (folder / "no-memory").exists():
            (folder / "no-memory-once").unlink(missing_ok=True)
            raise runtime.OutOfDeviceMemoryError("the device is out of memory")
        name = "slow-batch-build" if batch > 1 else "slow-build"
        if options.get("input_shapes") and (folder / "slow-dynamic-build").exists():
            name = "slow-dynamic-build"
        if (folder / name).exists():
            note("held-builds")
            hold(name)
        note("builds")
        return stage(self, batch=batch, **options)

    def faulty_expire(self, seconds):
        if (folder / "no-expiry").exists():
            self._advance()  # it starts to count again
        else:
            expire(self, seconds)

    patch(Sequence, "_expire", faulty_expire)
    patch(runtime.StagedExecution, "submit", faulty_submit)
    patch(runtime.StagedExecution, "wait", faulty_wait)
    patch(runtime.StagedExecution, "done", faulty_done)
    patch(runtime.Session, "stage", faulty_stage)


def glslang_that_kills_its_parent(folder):
    """An environment in which building a shader ends like a crash inside a driver, or else never ends."""
    folder.mkdir()
    script = f"""#!/bin/sh
if [ -e {folder}/stall ]; then while kill -0 $PPID 2>/dev/null; do sleep 0.1; done; exit 1; fi
kill -{signal.SIGSEGV.value} $PPID
"""
    for name in ("glslang", "glslangValidator"):
        (folder / name).write_text(script)
        (folder / name).chmod(0o755)
    return {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}
