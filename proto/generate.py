"""Regenerate the checked-in protobuf modules: python proto/generate.py"""

import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def compile_proto(source: str, package: str, *, private_pool: bool = False) -> dict[Path, str]:
    """The text of the module and its stub, by the path that each has in `package`."""
    with tempfile.TemporaryDirectory() as scratch:
        outputs = [f"--python_out={scratch}", f"--pyi_out={scratch}"]
        protoc = [sys.executable, "-m", "grpc_tools.protoc", f"--proto_path={ROOT / 'proto'}"]
        subprocess.run([*protoc, *outputs, source], check=True)
        files = {ROOT / package / path.name: path.read_text() for path in Path(scratch).rglob("*_pb2.py*")}
    if private_pool:
        default, private = "_descriptor_pool.Default()", "_descriptor_pool.DescriptorPool()"
        files = {path: text.replace(default, private) for path, text in files.items()}
    return files


def generate() -> dict[Path, str]:
    ours = compile_proto("vgfserve/v1/workload_service.proto", "client/vgfclient/_generated")
    # tritonclient defines the same names in the default pool, and must be importable beside us.
    kserve = compile_proto(
        "kserve/inference.proto", "server/vgfserve/frontend/kserve/_generated", private_pool=True
    )
    configuration = compile_proto(
        "triton/model_config.proto", "server/vgfserve/supervisor/configuration/_generated", private_pool=True
    )
    return ours | kserve | configuration


if __name__ == "__main__":
    for path, text in generate().items():
        path.write_text(text)
