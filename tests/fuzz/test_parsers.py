"""Every parser of ours, on damaged samples. It may refuse them, but only in its own way.

`PERDURE_FUZZ_SECONDS` gives each that long, with new seeds, in place of a few fixed rounds.
"""

import itertools
import json
import os
import random
import re
import time
from contextlib import suppress

import pytest

from perdure.core.documents import read_document
from perdure.core.expressions import evaluation
from perdure.core.paths import format_path, parse_path
from perdure.integrations.providers.braces import BraceMatcher
from perdure.integrations.providers.sse import EventSplitter
from perdure.integrations.providers.thinking import ThinkSplitter
from perdure.runtime.output.shorthand import to_schema
from perdure.runtime.skills.document import read_skill_document
from perdure.runtime.workspace.edits import apply_patch
from perdure.runtime.workspace.passages import PASSAGE_BYTES, split_passages
from tests.fuzz import cost
from tests.runtime.output.reading import contract, read

SECONDS, ROUNDS = float(os.environ.get("PERDURE_FUZZ_SECONDS", 0)), 400
ODD = [*"\0\r\n\t \"'\\{}[]<>:,#|&*!-%@`.0é\ufeff\u2028\ud800😀", "```", "1e999", "9" * 5000]
FIELDS = {"title": "str", "n": "int?", "items": [{"name": "str", "ok": "bool"}]}
DATA = '{"title": "a\\n\\ud83d\\ude00", "n": -1.5e3, "items": [{"name": "x", "ok": true}, null]}'
ANSWERS = {
    "json": f"Sure:\n```json\n{DATA}\n```",
    "xml_field": f'<field name="title">a &amp; b</field>\n<field name="items">{DATA}</field>',
    "hybrid": f"### title\nSome text\n### items\n```json\n[{DATA}]\n```\n",
    "flat_markdown": "### title\nSome text\n```\n### n\n```\n### n\n3\n",
    "yaml_literal": 'title: |\n  text\n  more\nn: 3\nitems:\n  - name: "x"\n    ok: yes\n',
}


def damaged(sample, rng):
    parts = re.findall(r"\w+|.", sample, re.S)
    for _ in range(rng.choice([1, 1, 2, 4, 8])):
        at = rng.randrange(len(parts) + 1)
        nearby = parts[rng.randrange(len(parts) + 1) :][: rng.choice([1, 3, 10])]
        new = rng.choice([[], [rng.choice(ODD)], nearby, nearby * rng.choice([2, 2, 2, 150])])
        parts[at : at + rng.choice([0, 0, 1, 1, 5])] = new
    return "".join(parts)


def in_pieces(text, rng):
    cuts = sorted({0, len(text), *(rng.randrange(len(text) + 1) for _ in range(12))})
    return [text[start:end] for start, end in itertools.pairwise(cuts)]


def as_bytes(text):
    return text.encode(errors="surrogatepass")


def events(text, rng):
    def split(pieces):
        splitter = EventSplitter()
        return [event for piece in pieces for event in splitter.feed(piece)] + splitter.close()

    assert split([as_bytes(text)]) == split(in_pieces(as_bytes(text), rng))


def thoughts(text, rng):
    def split(pieces):
        splitter = ThinkSplitter(prefilled=False)
        return list(map("".join, zip(*map(splitter.feed, pieces), splitter.close(), strict=True)))

    is_padded = len(text) - len(text.lstrip()) > 100  # which is not held back for ever
    assert is_padded or split([text]) == split(in_pieces(text, rng))


def braces(text, rng):
    finder = BraceMatcher()
    taken = sum(finder.feed(piece) for piece in in_pieces(text, rng) if not finder.are_closed)
    assert taken == BraceMatcher().feed(text)


def answer(format):
    fields = {"title": "str", "n": "int?"} if format == "flat_markdown" else FIELDS
    declared = contract(fields=fields, format=format)

    def check(text, rng):
        assert read(declared, text)[0] == read(declared, text, [rng.randint(1, 40), 7])[0]

    return check


def path(text, rng):
    segments = parse_path(text)
    assert all(isinstance(segment, str | int) for segment in segments)
    assert isinstance(format_path(segments), str)


def passages(text, rng):
    assert all(len(passage.text.encode()) <= PASSAGE_BYTES for passage in split_passages(text))


def expression(text, rng):
    json.dumps(evaluation.evaluate(text, {"a": {"b": [1, "x"], "c": "text"}}), allow_nan=False)


CASES = {
    "sse": (
        events,
        ValueError,
        ': hi\r\ndata: {"a":\r\ndata: 1}\r\n\r\nevent: error\ndata: no\n\ndata: [DONE]\n\n',
    ),
    "thinking": (thoughts, (), " <think>why </ not</think>\n\nanswer <think>"),
    "braces": (braces, (), '{"a": "}\\"", \'b\': {"c": "\\\\"}} after'),
    **{format: (answer(format), (), sample) for format, sample in ANSWERS.items()},
    "path": (path, ValueError, "items[*].name[2].c"),
    "shorthand": (
        lambda text, _: json.dumps(to_schema({"a": text, "b": [{text: "int"}]}, for_checking=True)),
        ValueError,
        "low|medium|high?: how bad",
    ),
    "document": (
        lambda text, _: json.dumps(read_document(as_bytes(text)), allow_nan=False),
        ValueError,
        '%YAML 1.2\n---\na: &x {b: [1, 0x1f, 1.5, "c"], d: !!str 2}\ne: {<<: *x}\nf: |\n  g\n',
    ),
    "expression": (
        expression,
        (ValueError, evaluation.ExpressionFailed),
        "n={{ a.b[0] + 2 * 3 if a.c[1:] in ['}}'] else a.b | map('string') | join(',') }}.",
    ),
    "skill": (
        lambda text, _: read_skill_document(as_bytes(text), "pdf"),
        ValueError,
        "---\nname: pdf\ndescription: Use when: 'asked'\nallowed-tools: [Read, Bash]\n"
        "metadata: {version: 1.0}\nmcpServers: {a: {command: x}}\n---\n# Body\n",
    ),
    "patch": (
        lambda text, _: apply_patch("one\ntwo\nthree", text),
        ValueError,
        "--- a\n+++ b\n@@ -1,2 +1,2 @@\n one\n-two\n+2\n@@ -3 +3 @@\n-three\n\\ No newline\n+3\n",
    ),
    "passages": (passages, (), "# Title\n\nOne sentence. 另一句。\n\n" + "word " * 20),
}


@pytest.mark.parametrize("name", CASES)
def test_a_parser_reads_or_refuses_whatever_it_is_given(name):
    check, refusals, sample = CASES[name]
    check(sample, random.Random(0))
    deadline = time.monotonic() + SECONDS
    for seed in itertools.count(int(time.time()) << 32) if SECONDS else range(ROUNDS):
        rng = random.Random(seed)
        text = damaged(sample, rng)
        try:
            check(text, rng)
        except refusals:
            pass
        except BaseException as error:
            error.add_note(f"Seed {seed} gave {text!r:.1000}")
            raise
        if SECONDS and time.monotonic() > deadline:
            break


@pytest.mark.parametrize("name", CASES)
def test_a_parser_costs_no_more_than_its_input_s_size_warrants(name):
    check, refusals, sample = CASES[name]

    def parse():
        with suppress(refusals):
            check(text, random.Random(seed))

    deadline = time.monotonic() + SECONDS
    for seed in itertools.count(int(time.time()) << 32) if SECONDS else range(3):
        rng = random.Random(seed)
        text = cost.grow_text(damaged(sample, rng), rng, 60_000 if SECONDS else 10_000)
        try:
            cost.check_function(parse, len(text))
        except BaseException as error:
            error.add_note(f"Seed {seed} gave {text!r:.1000}")
            raise
        if SECONDS and time.monotonic() > deadline:
            break


def test_inputs_that_once_crashed_a_parser_are_refused():
    with pytest.raises(ValueError, match="names a version other"):
        read_document(b"%YAML 1.12\n---\na: 1")
    with pytest.raises(ValueError, match="broken expression"):
        evaluation.split("{{''@0].. + 2 * 3 if a.c[1:] in ['}< a.b | map('string') | join(',') }}")
