"""Short ways to write flows in tests."""


def flow(*steps, also=(), **extra):
    return {"triggers": [{"when": "start", "steps": list(steps)}, *also], **extra}


def on(when, *steps):
    return {"when": when, "steps": list(steps)}


def lookup(key, **extra):
    return {"action": "lookup", "arguments": {"key": key}, **extra}


def charge(amount, **extra):
    return {"action": "charge", "arguments": {"amount": amount}, **extra}


def keep(key, value="{{ value }}"):
    return {"set": {key: value}}


def note(value="{{ value }}"):
    return {"append": {"notes": value}}


APPROVAL = {"wait": {"kind": "approval", "prompt": "Go on?"}}
