"""Acceptance: a model judges each criterion, and the host overrules what it cannot back up.

verify/N/K/...      the Kth verifier of the Nth round
"""

import re
from collections.abc import Iterable, Sequence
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
"""Letters and digits, unless it is a whole line or the whole text."""
_EASY_TO_REPEAT = re.compile(r'[^"\\\x00-\x1f]{1,200}')
_FIGURE = re.compile(r"\d{1,3}(?:,\d{3})+\b|\d{3,}")
_LINE_BREAK = re.compile(r"\n|\\n")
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
                judged.append(_uphold(criterion, verdicts.get(id), evidence, task.is_current))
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
        "figures_in_no_source": (unsourced := _find_unsourced_figures(task, evidence)),
        "why_your_last_verdicts_were_refused": {
            id: overruled[id] for id in dirty if id in overruled
        },
    }
    with suppress(OutputInvalid, OutputTruncated):
        asked = reports.build_verdicts_schema([_name(task.board, each) for each in dirty.values()])
        instruct = reports.VERIFY + (reports.UNSOURCED if unsourced else "")
        answer = await task.ask(
            name, "verifier", instruct, stage_input, reports.VERDICTS, asked=asked
        )
        # Of two verdicts on one criterion, the doubt stands.
        verdicts = sorted(answer["verdicts"], key=lambda verdict: not verdict["met"])
        return {task.board.find_criterion(each["criterion"]): each for each in verdicts}
    return {}


def _name(board: Board, criterion: Criterion) -> str:
    """Return what a verdict calls the criterion: its text, if that is plain, short and unique.

    A small model that has only written an id judges "No X is listed" by whether X is listed.
    """
    text = criterion.text
    is_unique = board.find_criterion(text) == criterion.id
    return text if is_unique and _EASY_TO_REPEAT.fullmatch(text) else criterion.id


def _find_unsourced_figures(task: TaskState, evidence: Sequence[Evidence]) -> list[str]:
    """List the numbers in the work that are neither in the brief nor in anything that was read."""

    def list_figures(texts: Iterable[str]) -> dict[str, str]:
        found = (figure for text in texts for figure in _FIGURE.findall(text))
        return {_keep_letters(figure): figure for figure in found}

    work = list_figures(each.body for each in evidence if each.kind in ("readback", "answer"))
    read = [each.body for each in task.board.evidence if each.kind not in ("readback", "answer")]
    sources = [*read, codec.dumps(task.build_brief())]
    known = list_figures(sources) | list_figures(text.replace(",", " ") for text in sources)
    return [figure for digits, figure in work.items() if digits not in known][:20]


def _uphold(
    criterion: Criterion, verdict: Json, evidence: Sequence[Evidence], finds_source: bool
) -> Criterion:
    """Return the criterion as judged. Raises ValueError if the evidence does not bear that out."""
    if verdict is None:
        raise ValueError(f"there was none with the `criterion` {criterion.id}")
    judged = Criterion(
        id=criterion.id, text=criterion.text, status="unmet", reason=verdict["reason"][:2000]
    )
    if not verdict["met"]:
        return judged
    quote = verdict.get("quote", "")
    names = verdict.get("evidence", ())
    cited = [each for name in names for each in ledger.resolve(name, evidence)]
    if finds_source and not names:
        cited = _find_quoted([each for each in evidence if each.status == "ok"], quote)
        if not cited:
            raise ValueError("its quote is too short, or is not in the evidence word for word")
    elif not cited:
        raise ValueError("it cites no evidence")
    elif not _find_quoted(cited, quote):
        raise ValueError("its quote is too short, or is not in the evidence that it cites")
    ids = list(dict.fromkeys(each.id for each in cited))
    return judged.model_copy(update={"status": "met", "evidence": ids, "quote": quote[:2000]})


def _find_quoted(evidence: Sequence[Evidence], quote: str) -> list[Evidence]:
    """Return the evidence that has the quote in one piece, or else has its lines as whole lines."""
    letters = _keep_letters(quote)
    if whole := [each for each in evidence if _has_passage(each, letters)]:
        return whole
    lines = _split_lines(quote)
    are_short = {len(line) < MIN_QUOTE for line in lines}
    if len(are_short) != 1:  # a "Yes" from elsewhere must not be joined to a question
        return []
    return [each for each in evidence if lines <= _split_lines(each.body)]


def _has_passage(evidence: Evidence, letters: str) -> bool:
    texts = map(_keep_letters, (evidence.body, codec.dumps(evidence.body)))
    return any(
        letters in text and len(letters) >= max(1, min(MIN_QUOTE, len(text))) for text in texts
    )


def _split_lines(text: str) -> set[str]:
    return set(map(_keep_letters, _LINE_BREAK.split(text))) - {""}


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
