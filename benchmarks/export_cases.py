"""Export full-size networks as case folders, with ExecuTorch's defaults.

    python benchmarks/export_cases.py FOLDER [NAME...]

networks.py says what a name can be. The expected result is PyTorch's first, in fp32. This needs the export
environment of docs/pytorch.md and timm, but not vgf-serve.
"""

import argparse
from pathlib import Path

import networks
import numpy as np
import torch
from executorch.backends.arm.vgf import VgfCompileSpec, VgfPartitioner
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower

_NAMES = ("bertbase", "whispertiny", "decoder", "resnet50", "resnet50_fp32", "efficientnet", "smollm2")


def write_case(folder: Path) -> None:
    module, arguments = networks.build(folder.name, 1)
    results = module(*arguments)
    # Built again, since that call has changed any state.
    module, arguments = networks.build(folder.name, 1).to("cpu", networks.float_type(folder.name))
    program = to_edge_transform_and_lower(
        torch.export.export(module, arguments),
        partitioner=[VgfPartitioner(VgfCompileSpec("TOSA-1.0+FP"))],
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.pte").write_bytes(program.to_executorch().buffer)
    for index, argument in enumerate(arguments):
        np.save(folder / f"input_{index}.npy", argument.numpy())
    np.save(folder / "expected_0.npy", (results[0] if isinstance(results, tuple) else results).numpy())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=_NAMES, help=f"by default: {', '.join(_NAMES)}")
    args = parser.parse_args()
    torch.backends.mha.set_fastpath_enabled(False)  # its one fused operator cannot be lowered
    for name in args.names:
        write_case(args.folder / name)
        print(f"Wrote {args.folder / name}", flush=True)


if __name__ == "__main__":
    main()
