"""Upload the language model that export.py wrote, and print its answer to a prompt as it is written."""

import argparse
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from tokenizers import CompiledTokenizer, Tokenizer

from vgfclient import Client, Model, Sequence, VgfError


def encode(tokenizer: CompiledTokenizer, model: Model, text: str, raw: bool) -> list[int]:
    if not raw:
        if "get_chat" not in model.metadata:
            raise ValueError("the model has no chat template; pass --raw")
        (chat,) = model.metadata["get_chat"]
        text = chat.replace("{prompt}", text)
    # A chat template has its own special tokens.
    prompt = tokenizer.encode(text, add_special_tokens=raw, padding=None, truncation=None).ids
    (length,) = model.metadata["get_max_seq_len"]
    if len(prompt) > length:
        raise ValueError(
            f"the prompt has {len(prompt)} tokens{'' if raw else ' with its chat template'}, and the cache "
            f"holds {length}; shorten it, or export with a larger --length"
        )
    return prompt


def continuation(sequence: Sequence, prompt: list[int]) -> Iterator[int]:
    """The likeliest next token, again and again, until the cache is full."""
    (length,) = sequence.model.metadata["get_max_seq_len"]
    tokens = list(prompt)
    for position in range(length):
        (logits,) = sequence.call([[tokens[position]]], [position])
        if position == len(tokens) - 1:
            tokens.append(int(logits.argmax()))
            yield tokens[-1]


def write(sequence: Sequence, tokenizer: CompiledTokenizer, prompt: list[int], limit: int | None) -> str:
    """Prints the text, and returns why it stopped."""
    decoder, written = tokenizer.decode_stream(prompt), 0
    for token in islice(continuation(sequence, prompt), limit):
        if token in sequence.model.metadata["get_eos_ids"]:
            return "end of text"
        # There is no text yet while a character is split between tokens.
        print(decoder.step(token) or "", end="", flush=True)
        written += 1
    if written == limit:
        return f"stopped at --max-tokens {limit}"
    return "the cache is full; for more, export with a larger --length"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt")
    parser.add_argument("--raw", action="store_true", help="continue the prompt, with no chat template")
    parser.add_argument("--max-tokens", type=int, help="stop after writing this many")
    parser.add_argument("--model", type=Path, default=Path("generator.pte"))
    parser.add_argument("--server", default="127.0.0.1:50051")
    args = parser.parse_args()
    if not args.prompt:
        parser.error("the prompt is empty")
    if args.max_tokens is not None and args.max_tokens < 1:
        parser.error("--max-tokens must be at least 1")

    tokenizer = Tokenizer.from_file(args.model.with_suffix(".tokenizer.json")).compile()
    with Client(args.server) as client:
        model = client.upload(args.model)
        prompt = encode(tokenizer, model, args.prompt, args.raw)
        with client.sequence(model) as sequence:
            reason = write(sequence, tokenizer, prompt, args.max_tokens)
    print(flush=True)
    print(f"[{reason}]", file=sys.stderr)


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError, VgfError) as error:
        sys.exit(f"error: {error}")
