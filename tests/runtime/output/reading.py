"""Feeding a reader in pieces, and what the pieces must add up to."""

from hypothesis import strategies as st

from perdure.runtime.output.contract import OutputContract
from perdure.runtime.output.spec import OutputSpec

cuts = st.lists(st.integers(1, 9), min_size=1, max_size=8)
json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda children: (
        st.lists(children, max_size=4) | st.dictionaries(st.text(max_size=5), children, max_size=4)
    ),
    max_leaves=15,
)


def contract(**spec):
    return OutputContract(OutputSpec.model_validate(spec), {})


def read(contract, text, sizes=(10**9,)):
    """The readings, and the updates with each string's deltas joined."""
    reader, updates, at, turn = contract.reader(), [], 0, 0
    while at < len(text):
        size = sizes[turn % len(sizes)]
        updates += reader.feed(text[at : at + size])
        at, turn = at + size, turn + 1
    joined = []
    for update in updates + reader.close():
        if joined and not update.done and joined[-1][:2] == update[:2]:
            update = update._replace(value=joined.pop().value + update.value)
        joined.append(update)
    return reader.parsed_answers, joined
