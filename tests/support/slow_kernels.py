"""Makes any device one whose kernels are all slow to build, so that a server starts with provisional ones.

The quick target has smaller workgroups, so both programs are real, and their kernels differ. The worker that
builds full programs counts "full-builds", waits during "slow-full-build", and dies on "failing-full-build".
"""

import os
import time
from dataclasses import replace
from pathlib import Path

QUICK_THREADS = 32


def prelude(folder):
    """Python that plants this in another process."""
    return f"import runpy; runpy.run_path({__file__!r})['plant']({str(folder)!r})"


def plant(folder, patch=setattr):
    """`folder` is that of the test's `Faults`."""
    from vgfserve.engine import compile_worker
    from vgfserve.runtime._build import provisional

    folder, carry_out = Path(folder), compile_worker._Compiler.carry_out

    def held(self, order, file):
        if order.full:
            with (folder / "full-builds").open("ab") as count:
                count.write(b"x")
            while (folder / "slow-full-build").exists():
                time.sleep(0.005)
            if (folder / "failing-full-build").exists():
                os._exit(1)
        carry_out(self, order, file)

    patch(provisional, "quick_target", lambda target: replace(target, max_workgroup_size=QUICK_THREADS))
    patch(provisional, "is_slow", lambda kernel: True)
    patch(provisional, "has_slow_rival", lambda kernel: True)
    patch(compile_worker._Compiler, "carry_out", held)
    patch(compile_worker, "_PROGRAM", f"{prelude(folder)}\n{compile_worker._PROGRAM}")
