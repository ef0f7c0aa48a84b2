"""Holding a model's text back until the output guards have passed it."""

import re
from collections.abc import Sequence

from perdure.core.errors import Failure
from perdure.runtime.agent.hooks import AgentHook
from perdure.runtime.agent.stream import AnswerStream
from perdure.runtime.durable.run import Run
from perdure.runtime.guards import Guards, Piece
from perdure.runtime.output.contract import OutputContract

_PIECE_ENDS: dict[Piece, re.Pattern[str]] = {
    "line": re.compile(r"\n"),
    "sentence": re.compile(r"(?<=[.!?])\s|[\n\u3002\uff01\uff1f]"),
}


class SilentStream(AnswerStream):
    """A stream that shows nothing, for the requests that a guard itself makes."""

    async def on_delta(self, text: str, reasoning: str, /) -> None:
        return

    def _send(self, event: object) -> None:
        return


class GuardedStream(AnswerStream):
    """One model step's text, shown piece by piece or all at once. Its reasoning is not shown."""

    def __init__(
        self,
        run: Run,
        step: str,
        contract: OutputContract | None,
        answer: bool,
        hooks: Sequence[AgentHook],
        guards: Guards,
    ) -> None:
        super().__init__(run.journal, step, contract, answer, hooks)
        self._run = run
        self._guards = guards
        self._piece_end = _PIECE_ENDS[piece] if (piece := guards.output_piece) else None
        self._written: list[str] = []
        self._unfinished: list[str] = []
        self._passed: list[str] = []
        self._is_passing = True
        self._failure: Failure | None = None

    async def on_delta(self, text: str, reasoning: str, /) -> None:
        pieces = self._take_pieces(text)
        try:
            for piece in pieces if self._is_passing else ():
                self._passed.append(await self._check_piece(piece))
                await super().on_delta(self._passed[-1], "")
        except Failure as failure:  # raised once the request has ended and is paid for
            self._failure = failure
            self._is_passing = False

    def emit_text(self, text: str) -> None:
        self._written.append(text)
        self._is_passing &= not text

    def resume_after(self, text: str) -> None:
        # A piece that began on another worker cannot be judged by its end alone.
        self._is_passing &= "".join(self._written) == text

    def discard(self, reason: str, *, inherited: bool = False) -> None:
        super().discard(reason, inherited=inherited)
        self._written = []
        self._unfinished = []
        self._passed = []
        self._is_passing = True
        self._failure = None

    async def release(self, name: str, text: str) -> str:
        """Show the rest of a whole reply, and return it as it was passed. Raises a Failure."""

        async def pass_rest() -> str:
            if self._failure:
                raise self._failure
            if not self._is_passing or "".join(self._written) != text:
                self.discard("restated", inherited=self._piece_end is not None)
                pieces = self._take_pieces(text)
            else:
                pieces = []
            last = "".join(self._unfinished)
            if self._piece_end:
                rest = "".join([await self._check_piece(piece) for piece in [*pieces, last]])
            else:
                rest = await self._guards.apply("output", name, last)
            AnswerStream.emit_text(self, rest)
            return "".join([*self._passed, rest])

        try:
            passed: str = await self._run.step(name, pass_rest)
        except Failure:
            self.discard("guard_blocked", inherited=self._piece_end is not None)
            raise
        return passed

    def _take_pieces(self, text: str) -> list[str]:
        """Add text, and return the pieces that it completes."""
        if not text:
            return []
        before = self._unfinished[-1][-1:] if self._unfinished else ""
        self._written.append(text)
        pieces = []
        start = 0
        for found in (
            self._piece_end.finditer(before + text, len(before)) if self._piece_end else ()
        ):
            end = found.end() - len(before)
            pieces.append("".join([*self._unfinished, text[start:end]]))
            self._unfinished = []
            start = end
        self._unfinished.append(text[start:])
        return pieces

    async def _check_piece(self, piece: str) -> str:
        passed: str = await self._guards.apply("output", self.step, piece, may_ask=False)
        return passed
