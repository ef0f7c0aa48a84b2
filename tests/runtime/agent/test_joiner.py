import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perdure.runtime.agent.joiner import ContinuationJoiner, find_anchor
from tests.runtime.output.reading import cuts

documents = st.lists(
    st.sampled_from(["the", "fox", " ", "\n", "0, ", "}", "  "]), min_size=9, max_size=300
)
EARLIER = "It was the best of times, it was the worst of times, it was the age of wis"
STORY = " ".join(f"Sentence {n} of the story." for n in range(40))


def joined(earlier, continuation, *, is_data):
    seam = ContinuationJoiner(earlier, is_data=is_data)
    return earlier + seam.feed(continuation) + seam.close()


@settings(max_examples=300)
@given(documents, st.data(), st.sampled_from(["", "```json\n", "Sure, I will go on:\n..."]))
def test_a_model_that_repeats_the_anchor_joins_exactly_wherever_it_was_cut(words, data, lead_in):
    whole = "A" + "".join(words)
    cut = data.draw(st.integers(1, len(whole)))
    anchor = find_anchor(whole[:cut])
    rest = whole[len(whole[:cut].rstrip()) :]
    assert joined(whole[:cut], lead_in + anchor + rest, is_data=False) == whole


@settings(max_examples=300)
@given(documents, documents, st.integers(0, 900), st.booleans(), cuts)
def test_the_seam_is_the_same_however_the_continuation_is_split(one, other, back, is_data, sizes):
    earlier = "".join(one)
    text = earlier[max(0, len(earlier) - back) :] + "".join(other)
    seam, added, at = ContinuationJoiner(earlier, is_data=is_data), "", 0
    while at < len(text):
        size = sizes[at % len(sizes)]
        added, at = added + seam.feed(text[at : at + size]), at + size
    assert earlier + added + seam.close() == joined(earlier, text, is_data=is_data)


@pytest.mark.parametrize("start", [len(EARLIER), len(EARLIER) - 3, len(EARLIER) - 14, 26, 0])
def test_a_model_that_ignores_the_anchor_repeats_nothing(start):
    assert joined(EARLIER, EARLIER[start:] + "dom.", is_data=False) == EARLIER + "dom."


@pytest.mark.parametrize(
    ("earlier", "rest"),
    [('{"a": {"b": 1}', "}"), ("[1", "1]"), ("[" + "0, " * 9, "0, " * 5 + "1]")],
)
def test_what_only_looks_like_repetition_is_kept(earlier, rest):
    assert joined(earlier, f"```json\n{rest}", is_data=True) == earlier + rest


def test_starting_again_and_being_cut_again_adds_nothing():
    earlier = " ".join(map(str, range(300)))
    assert joined(earlier, earlier[:500], is_data=False) == earlier
    assert joined(earlier, earlier + " 300", is_data=False) == earlier + " 300"


LEADS = ["", "Sure! Here is the rest:\n\n", "```text\n", "Continuing:\n```\n", "...", "Voici : "]


@settings(max_examples=300)
@given(documents, st.sampled_from(LEADS), st.integers(0, 900), st.integers(0, 900), cuts)
def test_a_lead_in_or_a_stray_restart_is_read_the_same_however_it_is_split(
    words, lead, back, kept, sizes
):
    text = lead + STORY[len(STORY) - back :][:kept] + "".join(words) + "\n```"
    seam, size = ContinuationJoiner(STORY, is_data=False), sizes[0]
    added = "".join(seam.feed(text[at : at + size]) for at in range(0, len(text), size))
    assert STORY + added + seam.close() == joined(STORY, text, is_data=False)


@pytest.mark.parametrize("back", [20, 100, 500, len(STORY)])
@pytest.mark.parametrize("lead", LEADS[:-1])
def test_a_restart_after_a_lead_in_repeats_nothing(lead, back):
    assert joined(STORY, f"{lead}{STORY[-back:]} End.", is_data=False) == f"{STORY} End."


def test_identical_rows_get_an_anchor_that_counts_them():
    earlier = "Rows:\n" + "0, 0, 0, 0\n" * 60
    assert find_anchor(earlier).startswith("Rows:")


SAME_END = "was checked, and nothing was found to be wrong with it"


@pytest.mark.parametrize(
    ("earlier", "continuation"),
    [
        (STORY, ""),
        (STORY, "\n"),
        (STORY, "Sure! Here is the rest:\n\nThe end."),
        (STORY, "Voici : " + STORY[100:600] + " Or so."),
        (f"Row 1 {SAME_END}", f".\nRow 2 {SAME_END}.\nRow 3"),
        ("Rows:\n" + "0, 0, 0, 0\n" * 60, "0, 0, 0, 0\n" * 40 + "1"),
    ],
    ids=["empty", "blank", "remark", "strayed", "rows that end alike", "identical rows"],
)
def test_a_continuation_whose_place_is_in_doubt_is_not_joined(earlier, continuation):
    seam = ContinuationJoiner(earlier, is_data=False)
    assert (seam.feed(continuation) + seam.close(), seam.has_joined) == ("", False)


def test_a_model_may_repeat_the_anchor_and_have_nothing_to_add():
    seam = ContinuationJoiner(STORY, is_data=False)
    assert (seam.feed(find_anchor(STORY)) + seam.close(), seam.has_joined) == ("", True)


@pytest.mark.parametrize(("opening", "closing"), [("", ""), ("```text\n", "\n```\n")])
def test_a_closing_fence_stays_only_if_the_answer_opened_it(opening, closing):
    whole = joined(opening + STORY, f"```text\n{STORY[-50:]} End.\n```\n", is_data=False)
    assert whole == f"{opening}{STORY} End.{closing}"
