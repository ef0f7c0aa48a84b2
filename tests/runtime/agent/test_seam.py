import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perdure.runtime.agent.seam import Seam, anchor_of, joined
from tests.runtime.output.reading import cuts

documents = st.lists(
    st.sampled_from(["the", "fox", " ", "\n", "0, ", "}", "  "]), min_size=9, max_size=300
)
EARLIER = "It was the best of times, it was the worst of times, it was the age of wis"


@settings(max_examples=300)
@given(documents, st.data(), st.sampled_from(["", "```json\n", "Sure, I will go on:\n..."]))
def test_a_model_that_repeats_the_anchor_joins_exactly_wherever_it_was_cut(words, data, lead_in):
    whole = "A" + "".join(words)
    cut = data.draw(st.integers(1, len(whole)))
    anchor = anchor_of(whole[:cut])
    rest = whole[len(whole[:cut].rstrip()) :]
    assert joined(whole[:cut], lead_in + anchor + rest, is_data=False) == whole


@settings(max_examples=300)
@given(documents, documents, st.integers(0, 900), st.booleans(), cuts)
def test_the_seam_is_the_same_however_the_continuation_is_split(one, other, back, is_data, sizes):
    earlier = "".join(one)
    text = earlier[max(0, len(earlier) - back) :] + "".join(other)
    seam, added, at = Seam(earlier, is_data=is_data), "", 0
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
