"""Save a pretrained language model as an ExecuTorch program that takes one token a call."""

import argparse
from pathlib import Path

import torch
from executorch.backends.arm.vgf import VgfCompileSpec, VgfPartitioner
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase
from transformers.integrations.executorch import TorchExportableModuleWithStaticCache


class Step(torch.nn.Module):
    """A token and its position in, and the next token's logits out. The cache is in buffers: the state."""

    def __init__(self, model: PreTrainedModel, length: int) -> None:
        super().__init__()
        model.generation_config.update(use_cache=True, cache_implementation="static")
        self.cached = TorchExportableModuleWithStaticCache(model, batch_size=1, max_cache_len=length)

    def forward(self, token: torch.Tensor, position: torch.Tensor) -> torch.Tensor:
        return self.cached(input_ids=token, cache_position=position)


def describe(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, length: int) -> dict[str, object]:
    """What generate.py needs to know. It travels in the program, and comes back as `model.metadata`."""
    metadata = {"get_max_seq_len": length, "get_eos_ids": model.generation_config.eos_token_id}
    if tokenizer.chat_template:
        turn = [{"role": "user", "content": "{prompt}"}]
        metadata["get_chat"] = tokenizer.apply_chat_template(turn, add_generation_prompt=True, tokenize=False)
    return metadata


def export(step: Step, metadata: dict[str, object]) -> bytes:
    example = (torch.tensor([[0]]), torch.tensor([0]))
    program = to_edge_transform_and_lower(
        torch.export.export(step, example, strict=True),
        partitioner=[VgfPartitioner(VgfCompileSpec())],
        constant_methods=metadata,
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    return program.to_executorch().buffer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--pretrained",
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        help="a Hugging Face model, or a folder",
    )
    parser.add_argument("--length", type=int, default=512, help="tokens in the cache: prompt and answer")
    parser.add_argument("--output", type=Path, default=Path("generator.pte"))
    args = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(args.pretrained)
    model = AutoModelForCausalLM.from_pretrained(args.pretrained, dtype=torch.float32)
    longest = model.config.max_position_embeddings
    if not 1 <= args.length <= longest:
        parser.error(f"--length must be from 1 to {longest} for {args.pretrained}")
    metadata = describe(model, tokenizer, args.length)
    with torch.no_grad():
        args.output.write_bytes(export(Step(model, args.length).eval(), metadata))
    vocabulary = args.output.with_suffix(".tokenizer.json")
    tokenizer.backend_tokenizer.save(str(vocabulary))
    print(f"Wrote {args.output} and {vocabulary}")


if __name__ == "__main__":
    main()
