"""Other people's protocols, each a thin adapter over the same executions.

The adapters share these modules:

    agents.py         the agents that a caller may start, and an execution's answer or error
    conversation.py   messages and the caller's own tools, as a request
    threads.py        a frontend's thread, as a session
    starting.py       starting a request once, however often its client sends it
    answer_text.py    following an answer, for a protocol that cannot take text back
    fields.py         following an answer's fields
"""
