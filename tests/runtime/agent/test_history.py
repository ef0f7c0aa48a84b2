from hypothesis import given
from hypothesis import strategies as st

from perdure.core.records import ActionRecord
from perdure.runtime.agent.history import build_turn, count_chars, select_latest


def turn(rounds, length):
    records = [
        ActionRecord(
            id=f"{n}-{i}",
            step=f"turn/{n}/call/{i}",
            action="a",
            arguments={},
            effect="read",
            status="success",
            result="r" * length,
        )
        for n, count in enumerate(rounds)
        for i in range(count)
    ]
    return build_turn("q" * length, records, "a" * length)


TURNS = st.lists(
    st.builds(turn, st.lists(st.integers(1, 3), max_size=3), st.integers(1, 40)), max_size=4
)


@given(TURNS, st.integers(0, 400))
def test_any_budget_leaves_a_whole_conversation_that_fits(turns, chars):
    shown, awaited = select_latest(turns, chars), []
    assert count_chars(shown) <= chars
    assert bool(shown) == (bool(turns) and chars >= 2)
    for message in shown:
        if message.role == "tool":
            awaited.remove(message.call_id)
        else:
            assert not awaited
            assert message.text or message.calls
            awaited = [call.id for call in message.calls]
    assert not shown or (shown[0].role, shown[-1].role, awaited) == ("user", "assistant", [])
