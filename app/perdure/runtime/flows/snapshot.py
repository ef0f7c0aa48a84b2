"""All that a flow has to remember, and the inputs that move it on. Both are stored formats.

The stored keys are older than some of the types' names: a `realm` is a FlowInstance, a `guess` a
Speculation, and a `fan` a FanOut.
"""

from collections import deque
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import LimitExceeded
from perdure.core.paths import Segments
from perdure.core.records import Lifecycle
from perdure.runtime.actions.handlers import Change
from perdure.runtime.flows.limits import MAX_SNAPSHOT_BYTES

EffectKind = Literal[
    "action", "agent", "call", "plan", "ask", "sleep", "backoff", "timeout", "expiry", "settle"
]


@dataclass
class StepFault:
    """Why a step failed."""

    code: str
    message: str
    step: str = ""
    """Where it began."""
    is_final: bool = False
    """Trying again would not help, or would go against a person's word."""


@dataclass
class RecordedWrite:
    """One of `error.writes`."""

    step: str
    action: str
    arguments: Json
    status: Literal["success", "unknown"]
    result: Json


@dataclass
class FanOut:
    """The branches of one step."""

    jobs: list[Json]
    """Items, names or task numbers."""
    started: int = 0
    running: list[str] = field(default_factory=list)
    results: dict[str, Json] = field(default_factory=dict)
    size: int = 0
    """Of the results, in bytes."""
    plan: Json = None
    """The DAG that a model wrote, with its `input`."""
    waiting: dict[str, None] = field(default_factory=dict)
    """With `max_waiting`: those of `running` that only wait."""
    held: dict[str, list[str]] = field(default_factory=dict)
    """Those that need a slot again, each with its branches that are ready."""


@dataclass
class StepTry:
    """The current try of the step that a branch is at."""

    number: int = 1
    phase: Literal["running", "backoff", "on_error"] = "running"
    wrote: bool = False
    """Something in it may have changed the world, so it cannot be tried again."""
    effects: list[str] = field(default_factory=list)
    fan: FanOut | None = None
    subflow: str | None = None
    signal: str | None = None


@dataclass
class FlowBranch:
    """A position in a list of steps: one firing of a trigger, or one part of a step."""

    name: str
    realm: str
    """The name of the flow or sub-flow that it runs in."""
    block: str
    value: Json
    at: int = 0
    is_task: bool = False
    """It runs only the step at `at`, under its own name."""
    parent: str | None = None
    slot: str = ""
    """Its key in the parent's results."""
    names: dict[str, Json] = field(default_factory=dict)
    """What it adds for expressions, such as `item`."""
    outputs: dict[str, Json] | None = None
    """`steps` as a firing or an item has it. Other branches use their parent's."""
    scope: str = ""
    """The fan-out item whose joins it feeds."""
    guess: str | None = None
    """The effect whose speculation it is part of, if any."""
    current: StepTry | None = None


@dataclass
class FlowInstance:
    """One running flow: the main one, or a sub-flow."""

    place: str
    input: Json
    state: dict[str, Json]
    parent: str | None = None
    depth: int = 1
    outputs: dict[str, Json] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    """How often each trigger has fired."""
    firings: dict[str, None] = field(default_factory=dict)
    joins: dict[str, dict[str, list[Json]]] = field(default_factory=dict)
    """By `LABEL SCOPE`, then by signal: values that wait for the others."""
    collections: dict[str, dict[str, Json]] = field(default_factory=dict)
    """By `NAME SCOPE`, then by slot."""


@dataclass
class FlowEffect:
    """Something that the machine has asked the driver to do."""

    kind: EffectKind
    branch: str
    details: Json
    wrote: bool = False
    is_asking: bool = False
    """It waits for a person. That is followed only within an item that may give up its slot."""


@dataclass
class Speculation:
    """The work begun on one agent step's fields before its output is accepted."""

    seen: dict[str, Json] = field(default_factory=dict)
    """The values that have fired triggers, by encoded path."""
    firings: list[str] = field(default_factory=list)
    changes: list[tuple[str, str, Change]] = field(default_factory=list)
    """Each after the name and the scope of the step that made it."""
    held: list[tuple[str, StepFault | None]] = field(default_factory=list)
    """Branches that wait, and the failure that each waits to report."""
    streams: list[tuple[str, bool]] = field(default_factory=list)
    """Its finished agent steps, and whether each is an answer."""
    text: str | None = None


@dataclass
class FlowSignalValue:
    """A signal, on its way or kept for a step that may wait for it."""

    name: str
    value: Json
    realm: str | None = None
    """The flow or sub-flow that emitted it. None if it came from outside."""
    scope: str = ""
    was_heard: bool = False
    """Whether a trigger has taken it."""


@dataclass
class Snapshot:
    """A flow's whole state after some number of inputs."""

    format: Literal[1] = 1
    version: int = 0
    """How many inputs it has taken."""
    lifecycle: Lifecycle = "open"
    steps: int = 0
    signals: int = 0
    published_bytes: int = 0
    shown_output_bytes: int = 0
    lists_writes: bool = False
    """As its `Start` said."""
    ready: deque[str] = field(default_factory=deque)
    listeners: dict[str, list[str]] = field(default_factory=dict)
    """By signal, the branches that wait for it, oldest first."""
    kept: dict[str, list[FlowSignalValue]] = field(default_factory=dict)
    """By name, signals that nothing has taken yet."""
    text: str | None = None
    result: Json = None
    fault: StepFault | None = None
    realms: dict[str, FlowInstance] = field(default_factory=dict)
    branches: dict[str, FlowBranch] = field(default_factory=dict)
    effects: dict[str, FlowEffect] = field(default_factory=dict)
    guesses: dict[str, Speculation] = field(default_factory=dict)
    """By the effect whose fields they are."""
    writes: dict[str, dict[str, RecordedWrite]] = field(default_factory=dict)
    """By the open step whose `on_error` may read them, then by call."""

    def encode(self) -> str:
        """Write the snapshot as JSON.

        Raises LimitExceeded. It goes a part at a time, since branches share values in memory, but
        each has its own copy here.
        """
        members = []
        size = 0
        for name, value in vars(self).items():
            parts = []
            for key, part in value.items() if name in _TABLES else ():
                parts.append(codec.encode({key: part})[1:-1])
                size += len(parts[-1])
                if size > MAX_SNAPSHOT_BYTES:
                    raise LimitExceeded("max_snapshot_bytes", MAX_SNAPSHOT_BYTES)
            encoded = b"{%s}" % b",".join(parts) if name in _TABLES else codec.encode(value)
            members.append(b'"%s":%s' % (name.encode(), encoded))
        return (b"{%s}" % b",".join(members)).decode()


_TABLES = ("kept", "realms", "branches", "effects", "guesses", "writes")


@dataclass
class Start:
    """The first input, which opens the main flow."""

    lists_writes: bool = False
    """False in a journal from before `error.writes`, which has no inputs for it."""
    kind: Literal["start"] = "start"


@dataclass
class Tick:
    """An input that only carries on with the steps that are ready."""

    kind: Literal["tick"] = "tick"


@dataclass
class Done:
    """An effect has ended, with a value or a fault."""

    effect: str
    value: Json = None
    fault: StepFault | None = None
    wrote: bool = False
    text: str | None = None
    """Of an answer."""
    changes: list[Change] = field(default_factory=list)
    kind: Literal["done"] = "done"


@dataclass
class Wrote:
    """The effect is about to try a write."""

    effect: str
    kind: Literal["wrote"] = "wrote"


@dataclass
class Called:
    """A call has been begun or has ended. It has no `write` if it changed nothing after all."""

    step: str
    write: RecordedWrite | None
    kind: Literal["called"] = "called"


@dataclass
class Asking:
    """The effect has begun to wait for a person, or goes on again."""

    effect: str
    is_asking: bool
    kind: Literal["asking"] = "asking"


@dataclass
class FieldSeen:
    """An agent has finished a field that a trigger listens to. It is provisional."""

    effect: str
    segments: Segments
    value: Json
    kind: Literal["field"] = "field"


@dataclass
class Withdrawn:
    """An agent has taken back the fields that it showed."""

    effect: str
    kind: Literal["withdrawn"] = "withdrawn"


@dataclass
class Signalled:
    """A signal from outside."""

    name: str
    value: Json
    kind: Literal["signal"] = "signal"


@dataclass
class Seal:
    """The flow takes no more signals from outside."""

    kind: Literal["seal"] = "seal"


@dataclass
class Close:
    """The flow has nothing left to do, and ends."""

    kind: Literal["close"] = "close"


Input = (
    Start | Tick | Done | Wrote | Called | Asking | FieldSeen | Withdrawn | Signalled | Seal | Close
)
read_input = TypeAdapter[Input](Annotated[Input, Field(discriminator="kind")]).validate_python
read_snapshot = TypeAdapter(Snapshot).validate_python
