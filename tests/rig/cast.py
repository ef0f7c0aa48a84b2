"""A scripted model that plays every stage of a task, well unless a test says otherwise."""

import json
import re
from collections import defaultdict

from tests.rig.world import Reply, calls, says

_CUES = {
    "plan": "Do not do the work",
    "work": "Do what `your_card` says|Reach the goal, so that",
    "cite": "The citations of these claims",
    "reflect": "Review this attempt",
    "answer": "Write the final response",
    "verify": "Judge whether each",
}


class Scene:
    """One request: its stage's input, and the results of the calls that it has made so far."""

    def __init__(self, seen):
        self.seen, messages = seen, seen.body["messages"]
        opening = next(m["content"] for m in messages if "[INSTRUCT]" in (m["content"] or ""))
        self.stage = next(stage for stage, cue in _CUES.items() if re.search(cue, opening))
        self.given = json.loads(re.search(r"\[INPUT\]\n(.*)", opening)[1])
        self.results = [message["content"] for message in messages if message["role"] == "tool"]


def done(*claims, files=()):
    """Each claim is what it cites."""
    claimed = [{"claim": f"By {cited}.", "evidence": [cited]} for cited in claims]
    return {"status": "done", "summary": "Done.", "files": files, "claims": claimed}


def write(path, content, **more):
    return "workspace_write", {"path": path, "content": content} | more


def met(criterion, cited, quote):
    return {
        "criterion": criterion,
        "reason": "So.",
        "met": True,
        "evidence": [cited],
        "quote": quote,
    }


def unmet(criterion):
    return {"criterion": criterion, "reason": "It is lacking.", "met": False}


class Cast:
    """A part gives an answer, a call as a tuple, or a whole Reply."""

    def __init__(self, world, **parts):
        self.scenes = defaultdict(list)
        vars(self).update(parts)
        world.always = self.play

    def play(self, seen):
        scene = Scene(seen)
        self.scenes[scene.stage].append(scene)
        line = getattr(self, scene.stage)(scene)
        if isinstance(line, Reply):
            return line
        return calls(line) if isinstance(line, tuple) else says(line, size=2000)

    def plan(self, scene):
        if "next step" in scene.seen.text:
            return {"objective": "Write it."}
        return {
            "cards": [{"id": f"card{len(scene.given.get('cards', ()))}", "objective": "Write it."}]
        }

    def work(self, scene):
        if not scene.results:
            return write("report.md", "Roll back by restoring.\n", mode="append")
        return done(files=["report.md"])

    def cite(self, scene):
        return {"citations": []}

    def reflect(self, scene):
        return {"good_enough": True, "advice": "Look closer."}

    def answer(self, scene):
        return "The report is ready."

    def verify(self, scene):
        return {
            "verdicts": [met(id, "report.md", "Roll back by") for id in scene.given["criteria"]]
        }
