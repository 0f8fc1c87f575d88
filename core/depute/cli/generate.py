"""Generate text from a language model's file.

With no prompt, it holds a conversation: each line of the standard input is a turn.
"""

import argparse
import dataclasses
import io
import re
import sys
from collections.abc import Iterator
from typing import Any

import depute
from depute._reading import not_utf8, read_text
from depute.cli.common import add_checksum, add_json, positive, print_json, verify_setting

_ENDINGS = {
    "length": " It stopped at --max-tokens.",
    "context": " The context is full; --sinks 4 goes on past it.",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="a .pte file from `depute export hf:REPO`")
    prompt = parser.add_mutually_exclusive_group()
    prompt.add_argument("--prompt", metavar="TEXT")
    prompt.add_argument("--prompt-file", metavar="FILE")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--system", metavar="TEXT", help="the system message of a chat")
    form.add_argument("--raw", action="store_true", help="go on from the prompt, with no template")
    parser.add_argument(
        "--max-tokens", type=positive, default=256, metavar="N", help="default: 256"
    )
    parser.add_argument(
        "--temperature", type=float, default=0.0, help="default: 0, which is greedy"
    )
    parser.add_argument("--top-k", type=positive, default=0, metavar="N")
    parser.add_argument("--top-p", type=float, default=1.0, metavar="P")
    parser.add_argument("--repetition-penalty", type=float, default=1.0, metavar="FACTOR")
    parser.add_argument("--seed", type=int)
    parser.add_argument(
        "--sinks",
        type=positive,
        default=0,
        metavar="N",
        help="go on past the context's length, keeping its first N tokens and the latest ones",
    )
    parser.add_argument("--threads", type=positive, metavar="N")
    parser.add_argument("--weights", metavar="FILE", help="the .ptd file, if they were saved apart")
    add_checksum(parser)
    add_json(parser)


def _checked(text: str, source: str) -> str:
    """Python keeps bytes that it could not decode as surrogates, which no tokenizer takes."""
    if re.search("[\0\ud800-\udfff]", text):
        raise not_utf8(source)
    return text


def _turns(arguments: argparse.Namespace) -> Iterator[str]:
    if arguments.prompt is not None or arguments.prompt_file:
        yield read_text(arguments.prompt_file) if arguments.prompt_file else arguments.prompt
        return
    turns = 0
    if isinstance(sys.stdin, io.TextIOWrapper) and not sys.stdin.isatty():
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="surrogateescape", newline=None)
    while True:
        if sys.stdin.isatty():
            print("> ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            break
        if line := line.strip():
            turns += 1
            yield _checked(line, "the standard input")
    if not turns and not sys.stdin.isatty():
        raise depute.InputError(
            "the prompt is empty. Give --prompt, or lines on the standard input"
        )


def _show(stream: Any) -> None:
    for piece in stream:
        # A terminal whose encoding lacks a character must not end the run.
        encoding = sys.stdout.encoding
        print(piece.encode(encoding, "replace").decode(encoding), end="", flush=True)
    stats = stream.stats
    print(flush=True)
    print(
        f"[{stats.prompt_tokens} tokens in, {stats.generated_tokens} out. The first took "
        f"{stats.first_token_ms:.0f} ms; then {stats.tokens_per_second:.1f} a second."
        f"{_ENDINGS.get(stats.ending, '')}]",
        file=sys.stderr,
    )


def run(arguments: argparse.Namespace) -> int:
    for option in ("prompt", "system"):
        _checked(getattr(arguments, option) or "", f"--{option}")
    model = depute.llm.load(
        arguments.file,
        threads=arguments.threads,
        weights=arguments.weights,
        verify=verify_setting(arguments),
    )
    chats = arguments.system or (model.can_chat and not arguments.raw)
    send: Any = model.chat(arguments.system).send if chats else model.generate
    names = ("max_tokens", "temperature", "top_k", "top_p", "repetition_penalty", "seed", "sinks")
    for turn in _turns(arguments):
        stream = send(turn, **{name: getattr(arguments, name) for name in names})
        if arguments.json:
            text = str(stream)
            print_json({"text": text, "tokens": stream.tokens, **dataclasses.asdict(stream.stats)})
        else:
            _show(stream)
    return 0
