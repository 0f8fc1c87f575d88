"""Generate text with an exported language model.

With no prompt, it holds a conversation in which each line of the standard input is a message.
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
from depute.cli.common import add_json, add_load_arguments, load_settings, positive, print_json

_ENDINGS = {
    "length": " It stopped at --max-tokens.",
    "context": " The context is full; --sinks 4 goes on past it.",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", help="a .pte file from `depute export hf:REPO`")
    prompt = parser.add_mutually_exclusive_group()
    prompt.add_argument("--prompt", metavar="TEXT")
    prompt.add_argument("--prompt-file", metavar="FILE")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--system", metavar="TEXT", help="the system message of a chat")
    form.add_argument("--raw", action="store_true", help="do not apply the chat template")
    add("--max-tokens", type=positive, default=256, metavar="N", help="default: 256")
    add("--temperature", type=float, default=0.0, help="default: 0, which is greedy decoding")
    add("--top-k", type=positive, default=0, metavar="N")
    add("--top-p", type=float, default=1.0, metavar="P")
    add("--repetition-penalty", type=float, default=1.0, metavar="FACTOR")
    add("--seed", type=int)
    add(
        "--sinks",
        type=positive,
        default=0,
        metavar="N",
        help="continue when the context is full, keeping its first N tokens as attention sinks",
    )
    add(
        "--stop",
        action="append",
        default=[],
        metavar="TEXT",
        help="end before this text; may be repeated",
    )
    constraint = parser.add_mutually_exclusive_group()
    constraint.add_argument("--schema", metavar="FILE", help="hold the text to this JSON schema")
    constraint.add_argument("--grammar", metavar="FILE", help="hold the text to this Lark grammar")
    add("--image", metavar="FILE", help="an image to ask about, for a model that sees")
    add("--prompt-lookup", action="store_true", help="guess tokens ahead from the text so far")
    add("--draft", metavar="FILE", help="guess tokens ahead with this smaller model")
    add_load_arguments(parser)
    add_json(parser)


def _checked(text: str, source: str) -> str:
    """Reject text that tokenizers refuse: NUL, or surrogates that stand for undecodable bytes."""
    if re.search("[\0\ud800-\udfff]", text):
        raise not_utf8(source)
    return text


def _messages(arguments: argparse.Namespace) -> Iterator[str]:
    if arguments.prompt is not None or arguments.prompt_file:
        yield read_text(arguments.prompt_file) if arguments.prompt_file else arguments.prompt
        return
    count = 0
    if isinstance(sys.stdin, io.TextIOWrapper) and not sys.stdin.isatty():
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="surrogateescape", newline=None)
    while True:
        if sys.stdin.isatty():
            print("> ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            break
        if line := line.strip():
            count += 1
            yield _checked(line, "the standard input")
    if not count and not sys.stdin.isatty():
        raise depute.InputError(
            "the prompt is empty. Give --prompt, or lines on the standard input"
        )


def _show(stream: Any) -> None:
    for text in stream:
        # Replace characters that the terminal's encoding lacks, instead of failing.
        encoding = sys.stdout.encoding
        print(text.encode(encoding, "replace").decode(encoding), end="", flush=True)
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
    model = depute.llm.load(arguments.file, **load_settings(arguments))
    chats = arguments.system or (model.can_chat and not arguments.raw)
    send: Any = model.chat(arguments.system).send if chats else model.generate
    names = ("max_tokens", "temperature", "top_k", "top_p", "repetition_penalty", "seed", "sinks")
    settings = {
        name: getattr(arguments, name) for name in (*names, "stop", "prompt_lookup", "image")
    }
    settings["schema"] = arguments.schema and read_text(arguments.schema)
    settings["grammar"] = arguments.grammar and read_text(arguments.grammar)
    settings["draft"] = arguments.draft and depute.llm.load(
        arguments.draft, threads=arguments.threads
    )
    for message in _messages(arguments):
        stream = send(message, **settings)
        # A chat remembers its image, so only the first message passes it.
        settings["image"] = None if chats else settings["image"]
        if arguments.json:
            text = str(stream)
            print_json({"text": text, "tokens": stream.tokens, **dataclasses.asdict(stream.stats)})
        else:
            _show(stream)
    return 0
