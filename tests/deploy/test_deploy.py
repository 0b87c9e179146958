"""The files in deploy/ must keep up with the server. `.ci/check-deploy` checks their syntax."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest
import typer

from tests.support.served import add
from vgfserve.cli.doctor_host import Host, missing_gpu_advice
from vgfserve.cli.serve import serve

DEPLOY = Path(__file__).parents[2] / "deploy"
FILES = [path for path in DEPLOY.rglob("*") if path.is_file()]


def mentions(pattern, files=FILES):
    found = {match for path in files for match in re.findall(pattern, path.read_text())}
    assert found, pattern
    return found


def test_every_metric_and_label_exists(stand_in, stand_in_client):
    add(stand_in_client, "plus1")
    samples = dict(re.findall(r"^(vgf_\w+)(\S*.*) \S+$", stand_in.metrics_text(), re.MULTILINE))

    assert mentions(r"\bvgf_[a-z_]+") <= samples.keys()
    for metric, selector in mentions(r"\b(vgf_[a-z_]+)\{(.*?)\}"):
        labels = set(re.findall(r"(\w+)(?:=|!=)", selector)) - {
            "instance",
            "namespace",
            "pod",
        }  # Prometheus's
        assert labels <= set(re.findall(r'(\w+)="', samples[metric])), metric


def test_every_option_and_variable_exists():
    app = typer.Typer()
    app.command()(serve)
    options = typer.main.get_command(app).params
    manifests = [path for path in FILES if path.suffix == ".yaml"]

    assert mentions(r"--[a-z][a-z-]+", manifests) <= {name for option in options for name in option.opts}
    assert mentions(r"VGF_SERVE_[A-Z_]+") <= {option.envvar for option in options}


def test_the_probes_pass_on_a_sound_server(stand_in):
    paths = mentions(r"httpGet:\s+port: (?:metrics|9464)\s+path: (\S+)")
    assert paths == {"/live", "/ready"}
    for path in paths:
        with build_opener(ProxyHandler({})).open(f"http://{stand_in.metrics_address}{path}") as answer:
            assert answer.status == 200


def test_the_images_health_check_follows_its_path_past_a_proxy(stand_in):
    def passes(path):
        code = program.replace("127.0.0.1:9464/ready", stand_in.metrics_address + path)
        assert code != program
        proxy = {"http_proxy": f"http://{stand_in.address}", "no_proxy": ""}  # which speaks only gRPC
        return not subprocess.run([sys.executable, "-c", code], env=os.environ | proxy).returncode

    (command,) = mentions(r"(?s)HEALTHCHECK .*? CMD (\[.*?\])\n")
    *_, program = json.loads(command.replace("\\\n", ""))
    assert passes("/ready") and not passes("/absent")


def test_the_ports_that_are_offered_are_those_of_the_image():
    def found(pattern, path):
        return mentions(pattern, [DEPLOY / path])

    ports = found(r"_LISTEN=0\.0\.0\.0:(\d+)", "Dockerfile")
    assert ports == set(found(r"EXPOSE (.*)", "Dockerfile").pop().split())
    assert ports == found(r"containerPort: (\d+)", "kubernetes/deployment.yaml")
    assert ports == found(r"port: (\d+)", "kubernetes/service.yaml")
    assert ports - {"9464"} <= found(r"127\.0\.0\.1:\d+:(\d+)", "compose/compose.yaml")


GKE_FILES = (
    "dev/nvidiactl",
    "usr/local/nvidia/lib64/libGLX_nvidia.so.0",
    "usr/local/nvidia/share/vulkan/icd.d/nvidia_icd.json",
    "usr/local/nvidia/share/glvnd/egl_vendor.d/10_nvidia.json",
)


def search_paths():
    """The image's variables that lead to drivers."""
    return dict(mentions(r"\b((?:LD|VK|__EGL)_\w+)=(\S+)", [DEPLOY / "Dockerfile"]))


@pytest.fixture
def gke(tmp_path):
    """A root with the files that GKE gives a container."""
    for name in GKE_FILES:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    return tmp_path


def test_the_image_finds_a_driver_that_gke_mounts_beside_mesas(gke):
    def drivers(**variables):
        """The libraries that a process has loaded once it has a Vulkan instance."""
        code = "from vgfserve.gpu.instance import *; kept = Instance(); print(open('/proc/self/maps').read())"
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(("VK_", "VGF_"))
        }
        maps = subprocess.check_output([sys.executable, "-c", code], env=inherited | variables, text=True)
        return set(re.findall(r"\S+/(?:libvulkan_lvp|libGLX_nvidia)\.so\S*", maps))

    paths = {name: value.replace("/usr/local", f"{gke}/usr/local") for name, value in search_paths().items()}
    _, library, manifest, _ = (gke / name for name in GKE_FILES)
    library.unlink()
    manifest.unlink()
    usual = drivers(**paths)  # as on any other host
    [lavapipe] = (each for each in usual if "lvp" in each)

    # A copy stands in for NVIDIA's. With lavapipe's own soname, the C library would take one for the other.
    library.write_bytes(Path(lavapipe).read_bytes().replace(b"libvulkan_lvp.so", b"libvulkan_gke.so"))
    driver = {"library_path": library.name, "api_version": "1.3.0"}
    manifest.write_text(json.dumps({"file_format_version": "1.0.0", "ICD": driver}))
    assert drivers(**paths) >= {lavapipe, str(library)}


def test_the_image_sets_each_path_that_the_doctor_asks_for_on_gke(gke):
    class NothingOfNvidias(Host):
        def can_load(self, library):
            return "nvidia" not in library

    def asked(environment):
        advice = " ".join(missing_gpu_advice(NothingOfNvidias(gke, environment), set()))
        return set(re.findall(r"/usr/local/nvidia/\S+ to (\w+)", advice))

    paths = search_paths()
    assert asked({}) == paths.keys()
    assert not asked(paths)
    assert "/usr/share/glvnd/egl_vendor.d" in paths["__EGL_VENDOR_LIBRARY_DIRS"].split(":")  # the toolkit's
