"""Upload the reranker that export.py wrote, and list passages by how well they answer a query."""

import argparse
import sys
from pathlib import Path

import numpy as np
from tokenizers import CompiledTokenizer, Padding, Tokenizer

from vgfclient import Client, VgfError


def read_passages(path: Path) -> dict[int, str]:
    """By line number, without the blank lines."""
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text") from None
    passages = {number: line.strip() for number, line in enumerate(lines, 1) if line.strip()}
    if not passages:
        raise ValueError(f"{path} has no passages")
    return passages


def encode(tokenizer: CompiledTokenizer, query: str, passages: dict[int, str], length: int) -> np.ndarray:
    """Tokens, masks and segments, each int64[passages, 1, length]: the exported shape behind a batch axis."""
    rows = []
    for number, passage in passages.items():
        pair = tokenizer.encode((query, passage), padding=Padding(length=length), truncation=None)
        if len(pair) > length:
            raise ValueError(
                f"the query and the passage on line {number} have {len(pair)} tokens, and the model takes "
                f"{length}; split the passage, or export with a larger --length"
            )
        rows.append([[pair.ids], [pair.attention_mask], [pair.type_ids]])
    return np.array(rows, np.int64).swapaxes(0, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query")
    parser.add_argument("passages", type=Path, help="a text file with one passage a line")
    parser.add_argument("--model", type=Path, default=Path("reranker.pte"))
    parser.add_argument("--server", default="127.0.0.1:50051")
    args = parser.parse_args()

    passages = read_passages(args.passages)
    tokenizer = Tokenizer.from_file(args.model.with_suffix(".tokenizer.json")).compile()
    with Client(args.server) as client:
        model = client.upload(args.model)
        _, length = model.methods["forward"].arguments[0].shape
        (scores,) = client.call(model, *encode(tokenizer, args.query, passages, length))
    scored = zip(scores.ravel(), passages.values(), strict=True)
    for score, passage in sorted(scored, key=lambda pair: -pair[0]):
        print(f"{score:7.2f}  {passage}")


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError, VgfError) as error:
        sys.exit(f"error: {error}")
