"""How much a task researches, reflects and repairs. It never raises a limit."""

from typing import Literal

from pydantic import Field

from perdure.core.models import StrictModel

VERSION = 2


class Effort(StrictModel):
    """How hard a task tries. A stored format, as part of a plan. The defaults are `medium`."""

    research: Literal["none", "retrieve", "card"] = Field(
        "retrieve",
        description="Search the workspace for each card; with `card`, also study before planning.",
    )
    reflection: Literal["never", "setbacks", "always"] = Field(
        "setbacks", description="Which of a card's attempts get a second opinion."
    )
    repairs: int = Field(2, ge=0, le=10, description="Further attempts at a card, or at citations.")
    steps: int = Field(6, ge=1, le=200, description="Of a `flat` task.")
    plans: int = Field(3, ge=1, le=50, description="Rounds of a `loop` or a `taskboard`.")
    cards: int = Field(12, ge=1, le=200, description="On a `taskboard`.")
    version: Literal[1, 2] = 1
    """Of the steps that a task takes, which pinning sets. In 1, which stored executions may have,
    the host shows and names no files, and `auto` asks a planner."""


_LOW = Effort(research="none", reflection="never", repairs=1, steps=3, plans=2, cards=6)
_HIGH = Effort(research="card", reflection="always", repairs=3, steps=12, plans=5, cards=24)
EFFORTS = {"low": _LOW, "medium": Effort(), "high": _HIGH}
EFFORTS |= {"fast": _LOW, "normal": Effort(), "max": _HIGH}
