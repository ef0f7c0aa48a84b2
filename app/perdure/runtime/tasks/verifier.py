"""Acceptance: a model judges each criterion, and the host overrules what it cannot back up.

verify/N/K/...      the Kth verifier of the Nth round
"""

import re
from collections.abc import Sequence
from contextlib import suppress

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import OutputInvalid, OutputTruncated
from perdure.core.records import Criterion, Deliverable
from perdure.runtime.tasks import ledger, reports
from perdure.runtime.tasks.board import Board
from perdure.runtime.tasks.ledger import Evidence
from perdure.runtime.tasks.state import TaskState

MIN_QUOTE = 8
"""Letters and digits, unless it is the whole of what it quotes."""
_FAULTS = {
    "missing": "was not written",
    "empty": "is empty",
    "untouched": "was not written by this task",
}


def find_obstacles(board: Board, artifacts: Sequence[Deliverable]) -> list[str]:
    """List what rules acceptance out, whatever any model says."""
    files = [f"{a.path} {_FAULTS[a.status]}." for a in artifacts if a.status != "written"]
    cards = [
        f"The required card {card.id} is {card.status}. {' '.join(card.setbacks[-1:])}".strip()
        for card in board.cards.values()
        if card.required and card.status != "completed"
    ]
    return files + cards


async def verify(
    task: TaskState, evidence: list[Evidence]
) -> tuple[list[Criterion], dict[str, str]]:
    """Judge the criteria whose inputs have changed, and return them with their fingerprints."""
    board = task.board
    evidence = _keep_current(evidence)
    dirty = {
        id: criterion
        for id, criterion in board.criteria.items()
        if board.fingerprints.get(id) != _compute_fingerprint(board, criterion, evidence)
    }
    judged: list[Criterion] = []
    overruled: dict[str, str] = {}
    for number in range(1, task.effort.repairs + 2):
        if not dirty:
            break
        verdicts = await _ask(task, f"verify/{board.round}/{number}", dirty, overruled, evidence)
        for id, criterion in list(dirty.items()):
            try:
                judged.append(_uphold(criterion, verdicts.get(id), evidence))
                del dirty[id]
            except ValueError as error:
                overruled[id] = str(error)
        if not verdicts:
            break
    fingerprints = {each.id: _compute_fingerprint(board, each, evidence) for each in judged}
    for id, criterion in dirty.items():  # with no fingerprint, so that they are asked again
        reason = f"The host could not uphold a verdict: {overruled[id]}."
        judged.append(Criterion(id=id, text=criterion.text, status="unmet", reason=reason))
        fingerprints[id] = ""
    return judged, fingerprints


async def _ask(
    task: TaskState,
    name: str,
    dirty: dict[str, Criterion],
    overruled: dict[str, str],
    evidence: list[Evidence],
) -> dict[str, Json]:
    cards = task.board.cards.values()
    claims = [claim for card in cards for claim in card.claims]
    withdrawn = [claim for card in cards for claim in card.withdrawn]
    cited = {id for claim in claims for id in claim.evidence}
    # With too much to show, the start of this order is left out.
    ordered = sorted(evidence, key=lambda e: (e.kind in ("readback", "answer"), e.id in cited))
    stage_input = {
        "goal": task.spec.goal,
        "criteria": {id: criterion.text for id, criterion in dirty.items()},
        "claims": [claim.model_dump(exclude_defaults=True) for claim in claims[-60:]],
        "claims_that_found_no_evidence": withdrawn[-20:],
        "evidence": task.format_evidence("verifier", ordered),
        "why_your_last_verdicts_were_refused": {
            id: overruled[id] for id in dirty if id in overruled
        },
    }
    with suppress(OutputInvalid, OutputTruncated):
        answer = await task.ask(name, "verifier", reports.VERIFY, stage_input, reports.VERDICTS)
        # Of two verdicts on one criterion, the doubt stands.
        return {v["criterion"]: v for v in sorted(answer["verdicts"], key=lambda v: not v["met"])}
    return {}


def _uphold(criterion: Criterion, verdict: Json, evidence: Sequence[Evidence]) -> Criterion:
    """Return the criterion as judged. Raises ValueError if the evidence does not bear that out."""
    if verdict is None:
        raise ValueError("there was none")
    judged = Criterion(
        id=criterion.id, text=criterion.text, status="unmet", reason=verdict["reason"][:2000]
    )
    if not verdict["met"]:
        return judged
    cited = [
        each for name in verdict.get("evidence", ()) for each in ledger.resolve(name, evidence)
    ]
    if not cited:
        raise ValueError("it cites no evidence")
    quote = _keep_letters(verdict.get("quote", ""))
    texts = [_keep_letters(text) for each in cited for text in (each.body, codec.dumps(each.body))]
    if not any(quote in text and len(quote) >= max(1, min(MIN_QUOTE, len(text))) for text in texts):
        raise ValueError("its quote is too short, or is not in the evidence that it cites")
    ids = list(dict.fromkeys(each.id for each in cited))
    return judged.model_copy(
        update={"status": "met", "evidence": ids, "quote": verdict["quote"][:2000]}
    )


def _keep_letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", text.casefold())


def _keep_current(evidence: Sequence[Evidence]) -> list[Evidence]:
    """Keep only the latest state of each file, and of the answer.

    An earlier state of a file or of the answer proves nothing now. Its id means the latest.
    """
    read_back = {each.copy_of for each in evidence if each.kind == "readback"}
    states: dict[str | None, list[Evidence]] = {}  # by path, and the answer's under None
    kept = []
    for each in evidence:
        if each.kind == "answer" or each.copy_of in read_back:
            states[each.copy_of] = [*states.pop(each.copy_of, ()), each]
        else:
            kept.append(each)
    return kept + [
        latest.model_copy(update={"names": [*latest.names, *(each.id for each in earlier)]})
        for *earlier, latest in states.values()
    ]


def _compute_fingerprint(board: Board, criterion: Criterion, evidence: Sequence[Evidence]) -> str:
    """Hash all that a criterion's verdict rests on.

    An unmet criterion rests on everything. A met one rests on what its verdict cited, on the
    cards that work towards it, and, if it cited none of the work itself, on all of that.
    """
    if criterion.status != "met":
        return ledger.digest(_list_states(evidence))
    cited = [e for e in evidence if {e.id, *e.names} & set(criterion.evidence)]
    products = [each for each in evidence if each.kind in ("readback", "answer")]
    titles = {
        each.title for each in cited + ([] if any(each in products for each in cited) else products)
    }
    cards = [(c.id, c.attempts) for c in board.cards.values() if criterion.id in c.criteria]
    return ledger.digest(_list_states([each for each in evidence if each.title in titles]), cards)


def _list_states(evidence: Sequence[Evidence]) -> Json:
    """Return all that each source has said, and what it said last, since a check may fail again."""
    last = {each.title: each.sha256 for each in evidence}
    return sorted({(each.title, each.sha256) for each in evidence}), last
