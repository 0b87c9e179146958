"""`vgf-serve doctor`"""

import logging
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import typer
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from vgfserve.gpu.instance import find_emulation_layers, loader_version
from vgfserve.runtime import (
    Context,
    DeviceError,
    DeviceInfo,
    Feature,
    Session,
    Workload,
    WorkloadError,
    list_devices,
    supports,
)

from .display import console, print_json
from .doctor_check import check_kernels
from .doctor_host import Host, missing_gpu_advice
from .errors import CommandError
from .options import BackendOption, DeviceOption, JsonOption

Status = Literal["ok", "note", "warning", "failed"]

_COLOURS = {"ok": "green", "note": "dim", "warning": "yellow", "failed": "red"}
_MODEL_FOLDER = Path(__file__).parent / "demo_model"


@dataclass(frozen=True)
class Finding:
    subject: str
    status: Status
    detail: str


def doctor(
    device: DeviceOption = "auto",
    backend: BackendOption = "auto",
    as_json: JsonOption = False,
    check: Annotated[
        bool, typer.Option("--check", help="Also test every kernel family against known answers.")
    ] = False,
) -> None:
    """Check that a model runs on the Vulkan device, and explain what is missing."""
    if check and backend.strip().lower() == "data-graph":
        raise CommandError(
            "--check tests the kernels of the compute back end; leave out --backend data-graph"
        )
    logging.getLogger("vgfserve.runtime").setLevel(logging.ERROR)  # its warning would refer to this command
    devices, findings = _find_devices()
    working = {each.vendor_id for each in devices if not each.is_cpu}
    findings += [Finding("GPU", "warning", advice) for advice in missing_gpu_advice(Host(), working)]
    if devices:
        findings += [_try_model(device, backend), _check_data_graph(devices)]
    findings.append(_check_glslang())
    failed = [finding.subject for finding in findings if finding.status == "failed"]
    report: dict[str, Any] = {
        "ok": not failed,
        "devices": list(map(asdict, devices)),
        "findings": list(map(asdict, findings)),
    }
    if not as_json:
        _print_findings(findings)
    if check:
        try:
            report["check"] = check_kernels(device, lambda text: as_json or print(text, end="", flush=True))
            report["ok"] &= report["check"]["ok"]
        except DeviceError:
            if not failed:  # or else a finding has said why there is no device to test
                raise
    if as_json:
        print_json(report)
    if failed:
        raise CommandError(f"models cannot run here; see the line for {failed[0]!r}")
    if not report["ok"]:
        raise CommandError(
            "some kernels fail on this device. Update its driver, or paste this report into a bug"
        )


def _print_findings(findings: list[Finding]) -> None:
    table = Table.grid(padding=(0, 2))
    for finding in findings:
        table.add_row(
            Text(finding.status, _COLOURS[finding.status]), Text(finding.subject, "bold"), finding.detail
        )
    console.print(table)


def _find_devices() -> tuple[tuple[DeviceInfo, ...], list[Finding]]:
    try:
        findings = [Finding("Vulkan loader", "ok", ".".join(map(str, loader_version())))]
    except DeviceError as error:
        return (), [Finding("Vulkan loader", "failed", _cause(error))]
    try:
        devices = list_devices()
    except DeviceError as error:
        return (), [*findings, Finding("Vulkan driver", "failed", _cause(error))]
    if not devices:
        advice = "no driver finds a device; mesa-vulkan-drivers has one for the CPU"
        findings.append(Finding("Vulkan driver", "failed", advice))
    return devices, findings + [Finding(f"Device {each.index}", "ok", _describe(each)) for each in devices]


def _describe(device: DeviceInfo) -> str:
    matrices = "cooperative matrices" if device.cooperative_matrix else "no cooperative matrices"
    facts = (
        device.kind,
        device.driver,
        f"Vulkan {device.api_version}",
        decimal(device.memory_bytes),
        matrices,
    )
    return f"{device.name}: {', '.join(facts)}"


def _try_model(device: str, backend: str) -> Finding:
    """A driver that lists a device may still be unable to use it."""
    workload = Workload.from_vgf(_MODEL_FOLDER / "digits.vgf")
    (pixels,), (scores,) = workload.inputs, workload.outputs
    with np.load(_MODEL_FOLDER / "samples.npz") as samples:
        image, expected = samples["images"][0], samples["scores"][0]
    try:
        with Context.create(device, backend) as context:
            answer = Session(context, workload).run({pixels.name: image.reshape(pixels.shape)}, timeout=60)
    except (DeviceError, WorkloadError) as error:
        return Finding("Test model", "failed", _cause(error))
    where = f"device {context.info.index} with the {context.backend} back end"
    if not np.array_equal(answer[scores.name].ravel(), expected.ravel()):
        return Finding("Test model", "failed", f"wrong answer on {where}; update the driver")
    if context.info.is_cpu:
        return Finding(
            "Test model", "warning", f"right answer on {where}, but that is the CPU, which is slow"
        )
    return Finding("Test model", "ok", f"right answer on {where}")


def _check_data_graph(devices: tuple[DeviceInfo, ...]) -> Finding:
    if native := [str(device.index) for device in devices if device.data_graph]:
        return Finding("Data graphs", "ok", f"VK_ARM_data_graph on device {', '.join(native)}")
    try:
        if find_emulation_layers():
            return Finding("Data graphs", "ok", "`--backend data-graph` can use Arm's emulation layers")
    except DeviceError as error:
        return Finding("Data graphs", "warning", str(error))
    return Finding(
        "Data graphs", "note", "`--backend data-graph` would need vgf-serve[emulation]; nothing else does"
    )


def _check_glslang() -> Finding:
    if supports(Feature.GLSL_MODULES):
        return Finding("glslang", "ok", "GLSL and HLSL modules can be compiled")
    return Finding("glslang", "warning", "not installed, so shaders must be SPIR-V; install glslang-tools")


def _cause(error: Exception) -> str:
    return str(error).partition(". `vgf-serve doctor`")[0]
