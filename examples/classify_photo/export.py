"""Quantise a pretrained image classifier to int8, and save it as an ExecuTorch program that holds one VGF."""

import argparse
from pathlib import Path

import torch
from executorch.backends.arm.quantizer import VgfQuantizer, get_symmetric_quantization_config
from executorch.backends.arm.vgf import VgfCompileSpec, VgfPartitioner
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from photos import load_photo
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from transformers import AutoModelForImageClassification


class Logits(torch.nn.Module):
    """One tensor in and one out, in place of the library's keyword arguments and result object."""

    def __init__(self, classifier: torch.nn.Module) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.classifier(pixels).logits


def export(model: torch.nn.Module, samples: list[torch.Tensor]) -> bytes:
    example = (samples[0],)
    spec = VgfCompileSpec("TOSA-1.0+INT")
    quantizer = VgfQuantizer(spec)
    quantizer.set_global(get_symmetric_quantization_config(is_per_channel=True))
    observed = prepare_pt2e(torch.export.export(model, example).module(check_guards=False), quantizer)
    for sample in samples:  # records the range of each activation
        observed(sample)
    program = to_edge_transform_and_lower(
        torch.export.export(convert_pt2e(observed), example),
        partitioner=[VgfPartitioner(spec)],
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    return program.to_executorch().buffer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, nargs="+", help="typical photos, to calibrate on")
    parser.add_argument(
        "--pretrained", default="microsoft/resnet-50", help="a Hugging Face model, or a folder"
    )
    parser.add_argument("--output", type=Path, default=Path("classifier.pte"))
    args = parser.parse_args()

    classifier = AutoModelForImageClassification.from_pretrained(args.pretrained)
    samples = [torch.from_numpy(load_photo(path)).contiguous() for path in args.photos]
    with torch.no_grad():
        args.output.write_bytes(export(Logits(classifier).eval(), samples))
    names = args.output.with_suffix(".txt")
    labels = classifier.config.id2label
    names.write_text("".join(f"{labels[index]}\n" for index in range(len(labels))), encoding="utf-8")
    print(f"Wrote {args.output} and {names}")


if __name__ == "__main__":
    main()
