import json
import os
import subprocess
import sys
from dataclasses import dataclass

import pytest

from vgfserve.cli.doctor_host import AMD, INTEL, NVIDIA, Host, missing_gpu_advice

NVIDIA_FILES = "dev/nvidiactl etc/vulkan/icd.d/nvidia_icd.json"
GKE_LIBRARY = "usr/local/nvidia/lib64/libGLX_nvidia.so.0"
MESA_FILES = "dev/dri/renderD128 usr/share/vulkan/icd.d/radeon_icd.x86_64.json"


def doctor(*options, prelude="", **environment):
    """In a process of its own, since the loader keeps what it has found."""
    command = [sys.executable, "-c", f"{prelude}\nfrom vgfserve.cli import main; main()", "doctor", *options]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=120)


def findings(result):
    return {
        each["subject"]: (each["status"], each["detail"]) for each in json.loads(result.stdout)["findings"]
    }


def test_a_working_machine_runs_the_test_model():
    result = doctor()
    assert result.returncode == 0, result.stderr
    assert "Device 0" in result.stdout
    assert "right answer" in result.stdout


def test_a_device_that_is_asked_for_but_absent_fails_and_a_missing_glslang_warns():
    result = doctor("--json", "--device", "99", PATH="")
    found = findings(result)
    assert (result.returncode, found["Test model"][0], found["glslang"][0]) == (1, "failed", "warning")
    assert "see the line for 'Test model'" in result.stderr


def test_without_a_driver_it_names_the_package(tmp_path):
    result = doctor("--json", VK_DRIVER_FILES=str(tmp_path / "none.json"))
    status, detail = findings(result)["Vulkan driver"]
    assert (result.returncode, status) == (1, "failed")
    assert "mesa-vulkan-drivers" in detail


def test_without_a_loader_it_names_the_package():
    no_library = (
        "import sys\nclass Finder:\n def find_spec(name, *_):\n  if name == 'vulkan': raise OSError\n"
    )
    no_library += "sys.meta_path.insert(0, Finder)"
    status, detail = findings(doctor("--json", prelude=no_library))["Vulkan loader"]
    assert status == "failed"
    assert "install libvulkan1" in detail


@dataclass(frozen=True)
class FakeHost(Host):
    broken: str = ""

    def can_load(self, library):
        return not any(word in library for word in self.broken.split())

    def can_open(self, node):
        return node.name not in self.broken


def host(root, vendor, files="", broken="", **environment):
    contents = dict.fromkeys(files.split(), "")
    for slot, (maker, kind) in enumerate([(INTEL, "0x060000"), (vendor, "0x030200")]):  # a bridge, and a GPU
        contents |= {
            f"sys/bus/pci/devices/{slot}/vendor": f"{maker:#06x}\n",
            f"sys/bus/pci/devices/{slot}/class": kind,
        }
    for name, content in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
    return FakeHost(root, environment, broken)


@pytest.mark.parametrize(
    ("vendor", "files", "broken", "words"),
    [
        (0x1234, "", "", "No NVIDIA, AMD or Intel GPU is visible"),
        (NVIDIA, "", "", "no /dev/nvidiactl"),
        (NVIDIA, NVIDIA_FILES, "libEGL.so", "install libegl1"),
        (NVIDIA, NVIDIA_FILES + " .dockerenv", "nvidia", "set it to graphics,compute,utility"),
        (NVIDIA, NVIDIA_FILES, "nvidia", "libnvidia-gl"),
        (NVIDIA, f"{NVIDIA_FILES} {GKE_LIBRARY} .dockerenv", "nvidia", "add /usr/local/nvidia/lib64 to LD_"),
        (NVIDIA, f"{NVIDIA_FILES} {GKE_LIBRARY}", "", "MIG"),
        (NVIDIA, "dev/nvidiactl", "", "no nvidia_icd.json"),
        (NVIDIA, NVIDIA_FILES, "", "MIG"),
        (AMD, MESA_FILES.split()[1], "", "--device /dev/dri"),
        (AMD, MESA_FILES, "renderD128", "join its group"),
        (INTEL, MESA_FILES, "", "install mesa-vulkan-drivers"),
        (AMD, MESA_FILES, "", "older than the GPU"),
    ],
)
def test_each_cause_of_a_missing_gpu_gets_its_own_advice(tmp_path, vendor, files, broken, words):
    machine = host(tmp_path, vendor, files, broken)
    [advice] = missing_gpu_advice(machine, set())
    assert words in advice
    assert not list(missing_gpu_advice(machine, {vendor}))


def test_a_variable_that_hides_the_driver_is_named_first(tmp_path):
    machine = host(tmp_path, NVIDIA, NVIDIA_FILES, VK_DRIVER_FILES="lvp.json")
    assert (
        next(missing_gpu_advice(machine, set()))
        == "VK_DRIVER_FILES hides every driver but lvp.json; unset it."
    )
