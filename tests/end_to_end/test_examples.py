"""The scripts that run the examples in examples/, with tiny models in place of the pretrained ones."""

import json
import runpy
import sys
from pathlib import Path

import pytest

from tests.support.programs import load_case

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"

# Each digit is its own token. Like many real ones, the file asks for truncation, which must not happen.
TOKENIZER = {
    "version": "1.0",
    "truncation": {"max_length": 4, "strategy": "LongestFirst", "direction": "Right", "stride": 0},
    "added_tokens": [],
    "pre_tokenizer": {"type": "Whitespace"},
    "decoder": {"type": "Fuse"},
    "model": {"type": "WordLevel", "vocab": {str(digit): digit for digit in range(10)}, "unk_token": "0"},
}
PAIRS = {"post_processor": {"type": "BertProcessing", "cls": ["0", 0], "sep": ["0", 0]}}


@pytest.fixture
def example(live, monkeypatch, capsys, tmp_path):
    def run(script, case, tokenizer, *arguments):
        model = tmp_path / "model.pte"
        model.write_bytes(load_case("examples", case).program)
        model.with_suffix(".tokenizer.json").write_text(json.dumps(tokenizer))
        monkeypatch.setattr(sys, "argv", [script, *arguments, f"--model={model}", f"--server={live.address}"])
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")
        return tuple(capsys.readouterr())

    return run


@pytest.fixture
def rerank(example, tmp_path):
    def run(query, passages):
        path = tmp_path / "passages.txt"
        path.write_bytes(passages)
        return example("rerank/rerank.py", "reranker", TOKENIZER | PAIRS, query, str(path))[0].splitlines()

    return run


@pytest.fixture
def generate(example):
    return lambda case, *arguments: example("generate_text/generate.py", case, TOKENIZER, *arguments)


@pytest.mark.parametrize("passages", [b"1 2\n9 8 7 6\n5\n", b"\xef\xbb\xbf1 2\r\n\r\n9 8 7 6 \r\n5"])
def test_rerank_lists_the_best_passage_first(rerank, passages):
    assert rerank("3", passages) == ["  30.03  9 8 7 6", "   4.73  5", "   2.83  1 2"]


@pytest.mark.parametrize(
    ("passages", "words"),
    [
        (b"1\n\n1 2 3 4 5\n", "line 3 have 9 tokens, and the model takes 8"),
        (b"\n \n", "has no passages"),
        ("1 2".encode("utf-16"), "is not UTF-8"),
    ],
)
def test_rerank_names_what_is_wrong_with_the_passages(rerank, passages, words):
    with pytest.raises(SystemExit, match=words):
        rerank("3", passages)


@pytest.mark.parametrize(
    ("arguments", "text", "reason"),
    [
        (["5"], "2486", "the cache is full"),
        (["8"], "5", "end of text"),
        (["--raw", "1 2"], "36248", "the cache is full"),
        (["--raw", "1 1 1 1 1 1"], "6", "the cache is full"),
        (["--raw", "--max-tokens=2", "1 2"], "36", "stopped at --max-tokens 2"),
    ],
)
def test_generate_writes_until_it_must_stop_and_says_why(generate, arguments, text, reason):
    written, note = generate("chat_generator", *arguments)
    assert written == text + "\n"
    assert reason in note


def test_generate_refuses_a_prompt_that_does_not_fit(generate):
    with pytest.raises(SystemExit, match="7 tokens with its chat template, and the cache holds 6"):
        generate("chat_generator", "1 1 1 1 1")


def test_generate_needs_raw_for_a_model_without_a_chat_template(generate):
    with pytest.raises(SystemExit, match="no chat template; pass --raw"):
        generate("plain_generator", "1 2")
    assert generate("plain_generator", "--raw", "1 2")[0] == "36248\n"
