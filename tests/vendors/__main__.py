"""Builds every kernel family with other vendors' compilers, under validation. `.ci/run vendors` runs it."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from tests.vendors.gpus import GPUS

TOOLS = Path(__file__).resolve().parents[2] / ".tools"


def _build(name, models):
    """This Mesa needs a newer C library than the system's, so that library's loader starts Python."""
    gpu, [libraries] = GPUS[name], TOOLS.glob("mesa/usr/lib/*-linux-gnu")
    [loader] = libraries.glob("ld-linux-*.so.*")
    shim = libraries / f"lib{gpu.driver.shim}_noop_drm_shim.so"
    command = [loader, "--library-path", f"{libraries}:{TOOLS}/vulkan/lib", "--preload", shim, sys.executable]
    variables = {
        "VK_DRIVER_FILES": f"{TOOLS}/mesa/usr/share/vulkan/icd.d/{gpu.driver.manifest}_icd.json",
        "VK_ADD_LAYER_PATH": f"{TOOLS}/vulkan/share/vulkan/explicit_layer.d",
        "VGF_VULKAN_VALIDATION": "1",
        "VGF_COOPERATIVE_MATRIX": "auto",
        "MESA_SHADER_CACHE_DISABLE": "true",
    }
    result = subprocess.run(
        [*command, "-m", "tests.vendors.build", name, *models],
        env=os.environ | variables | gpu.variables,
        stderr=subprocess.PIPE,  # a shim remarks on every call that it ignores
        text=True,
        check=False,
    )
    if result.returncode:
        print(f"{name} ended with status {result.returncode}\n{result.stderr[-4000:]}", flush=True)
    return not result.returncode


parser = argparse.ArgumentParser(prog="python -m tests.vendors", description=__doc__)
parser.add_argument("models", nargs="*", help="build these files, in place of the problems of doctor --check")
parser.add_argument("--gpu", action="append", choices=GPUS, help="by default, all of them")
arguments = parser.parse_args()
failed = [name for name in arguments.gpu or GPUS if not _build(name, arguments.models)]
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
