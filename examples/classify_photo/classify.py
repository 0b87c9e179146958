"""Upload the classifier that export.py wrote, and name what each photo shows."""

import argparse
import sys
from pathlib import Path

import numpy as np
from photos import load_photo

from vgfclient import Client, TensorSpec, VgfError


def quantize(values: np.ndarray, spec: TensorSpec) -> np.ndarray:
    limits = np.iinfo(spec.dtype)
    steps = np.rint(values / spec.quantization.scale) + spec.quantization.zero_point
    return steps.clip(limits.min, limits.max).astype(spec.dtype)


def probabilities(logits: np.ndarray, spec: TensorSpec) -> np.ndarray:
    scores = logits.ravel().astype(np.float32) * spec.quantization.scale  # softmax ignores the zero point
    weights = np.exp(scores - scores.max())
    return weights / weights.sum()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, nargs="+")
    parser.add_argument("--model", type=Path, default=Path("classifier.pte"))
    parser.add_argument("--server", default="127.0.0.1:50051")
    args = parser.parse_args()

    names = args.model.with_suffix(".txt").read_text(encoding="utf-8").splitlines()
    with Client(args.server) as client:
        model = client.upload(args.model, name=args.model.stem)
        (pixels,), (logits,) = model.inputs, model.outputs
        requests = ({pixels.name: quantize(load_photo(path), pixels)} for path in args.photos)
        for path, outputs in zip(args.photos, client.stream(model, requests), strict=True):
            scores = probabilities(outputs[logits.name], logits)
            print(f"{path}: {names[scores.argmax()]} ({scores.max():.0%})")


if __name__ == "__main__":
    try:
        main()
    except (OSError, VgfError) as error:
        sys.exit(f"error: {error}")
