"""Save a pretrained cross-encoder as an ExecuTorch program that scores one query and one passage."""

import argparse
from pathlib import Path

import torch
from executorch.backends.arm.vgf import VgfCompileSpec, VgfPartitioner
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from transformers import AutoModelForSequenceClassification, AutoTokenizer


class Score(torch.nn.Module):
    """Three tensors in and one out, in place of the library's keyword arguments and result object."""

    def __init__(self, encoder: torch.nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor, segments: torch.Tensor) -> torch.Tensor:
        return self.encoder(input_ids=tokens, attention_mask=mask, token_type_ids=segments).logits


def export(model: torch.nn.Module, length: int) -> bytes:
    # Three separate tensors: given the same one twice, the export would read only one of the arguments.
    example = tuple(torch.ones(1, length, dtype=torch.int64) for _ in range(3))
    program = to_edge_transform_and_lower(
        torch.export.export(model, example),
        partitioner=[VgfPartitioner(VgfCompileSpec())],
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    return program.to_executorch().buffer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--pretrained",
        default="cross-encoder/ms-marco-MiniLM-L6-v2",
        help="a Hugging Face model, or a folder",
    )
    parser.add_argument("--length", type=int, default=128, help="tokens in a query and a passage together")
    parser.add_argument("--output", type=Path, default=Path("reranker.pte"))
    args = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(args.pretrained)
    encoder = AutoModelForSequenceClassification.from_pretrained(args.pretrained, dtype=torch.float32)
    if encoder.config.num_labels != 1:
        parser.error(f"{args.pretrained} gives {encoder.config.num_labels} scores, and a reranker gives one")
    longest = min(tokenizer.model_max_length, encoder.config.max_position_embeddings)
    if not 1 <= args.length <= longest:
        parser.error(f"--length must be from 1 to {longest} for {args.pretrained}")
    with torch.no_grad():
        args.output.write_bytes(export(Score(encoder).eval(), args.length))
    vocabulary = args.output.with_suffix(".tokenizer.json")
    tokenizer.backend_tokenizer.save(str(vocabulary))
    print(f"Wrote {args.output} and {vocabulary}")


if __name__ == "__main__":
    main()
