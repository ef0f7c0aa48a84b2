import difflib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perdure.core.text import read_text
from perdure.features.workspaces.service.grep import WINDOW_BYTES, Pattern
from perdure.runtime.workspace.contents import MAX_TEXT_BYTES, NewRecord
from perdure.runtime.workspace.edits import apply_patch, replace_exactly
from perdure.runtime.workspace.passages import PASSAGE_BYTES, split_passages
from perdure.runtime.workspace.queries import Grep

LINES = st.lists(st.sampled_from(["a", "b", "", "-- x", "++ y", "@@", "```", " c"]), max_size=25)


@given(
    st.lists(st.sampled_from(["word ", "。", "\n", "漢" * 700, "x" * 1500, "😀" * 99]), max_size=20)
)
def test_passages_are_the_text_in_bounded_pieces(parts):
    passages = split_passages("".join(parts))
    assert "".join(passage.text for passage in passages) == "".join(parts)
    assert all(len(passage.text.encode()) <= PASSAGE_BYTES for passage in passages)


def test_a_records_text_stops_just_past_what_may_be_written():
    record = NewRecord(collection="c", content={"k" * 100: [0] * 100_000})
    assert MAX_TEXT_BYTES < len(record.text()) < MAX_TEXT_BYTES + 100


@given(LINES, LINES, st.integers(0, 3))
def test_a_patch_turns_one_text_into_the_other(old, new, context):
    old, new = ([f"{line}\n" for line in lines] for lines in (old, new))
    if diff := "".join(difflib.unified_diff(old, new, "a", "b", n=context)):
        assert apply_patch("".join(old), diff) == "".join(new)


@pytest.mark.parametrize(
    ("text", "diff", "expected"),
    [
        ("a\n\nb", "```diff\n@@ -40,9 +1,1 @@\n a\n\n-b\n+c\n```", "a\n\nc"),
        ("a", "@@ -1 +1 @@\n-a\n\\ No newline at end of file\n+b", "b\n"),
        ("", "diff --git a/x b/x\n--- /dev/null\n+++ b/x\n@@ -0,0 +1 @@\n+a\n\\ No newline", "a"),
    ],
)
def test_a_patch_may_be_written_as_models_write_them(text, diff, expected):
    assert apply_patch(text, diff) == expected


@pytest.mark.parametrize(
    ("diff", "cause"),
    [
        ("@@\n-a\n+c", "several places"),
        ("@@\n-b\n+c\n@@\n-z\n+c", "Hunk 2 does not match"),
        ("@@\n+c", "no context"),
        ("--- /dev/null\n+++ b/x\n@@ -0,0 +1 @@\n+c", "exists already"),
        ("change b to c", "not a line"),
        ("--- a\n+++ a\n@@\n-b\n--- b\n+++ b\n@@\n-a", "several files"),
    ],
)
def test_a_doubtful_patch_is_refused(diff, cause):
    with pytest.raises(ValueError, match=cause):
        apply_patch("a\nb\na\n", diff)


def test_an_edit_must_be_unambiguous():
    with pytest.raises(ValueError, match="occurs 2 times"):
        replace_exactly("aaa", "aa", "b", everywhere=False)
    assert replace_exactly("a a", "a", "b", everywhere=True) == "b b"


def test_an_edit_cannot_multiply_a_file_beyond_the_limit():
    with pytest.raises(ValueError, match="larger than"):
        replace_exactly("a" * 3000, "a", "b" * 3000, everywhere=True)


@pytest.mark.parametrize("charset", ["utf-7", "unicode_escape", "raw_unicode_escape", "punycode"])
def test_a_codec_that_no_file_is_saved_in_is_ignored(charset):
    assert read_text(b"caf\xe9 \\ud800 +2AA-", charset).text == "café \\ud800 +2AA-"


def test_a_short_text_may_hold_a_stray_control_character():
    assert read_text(b"one\0two and three").text == "one\0two and three"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        *((name, "É… café\nnaïve €") for name in ("utf-8", "utf-8-sig", "utf-16", "cp1252")),
        (
            "cp932",
            "商品名,価格\nりんごとみかんの詰め合わせ,千円です。ご注文ありがとうございます。\n",
        ),
        ("gb18030", "名称,说明\n客户要求分阶段上线并保留回滚检查点。我们已经通知了所有的用户。\n"),
    ],
)
def test_a_text_is_read_and_saved_in_its_own_form(encoding, text, newline):
    saved = text.replace("\n", newline).encode(encoding)
    read = read_text(saved)
    assert (read.text, read.encode_like(read.text)) == (text, saved)


@pytest.mark.parametrize("at", range(WINDOW_BYTES - 4, WINDOW_BYTES + 2))
def test_grep_out_of_time_resumes_without_losing_a_match(at):
    text, pattern = (
        b"\n" * at + b"needle" + b" " * 40_000 + b"\nneedle",
        Pattern(Grep(pattern="needle")),
    )
    lines, position, rounds = [], 0, 0
    while found := list(pattern.find_lines(text, position, deadline=0)):
        lines += [each.line for each in found if each.text]
        position, rounds = found[-1].resume_at, rounds + 1
    assert (lines, rounds > 1) == ([at + 1, at + 2], True)
