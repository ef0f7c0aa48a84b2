"""What the docs' examples call, and leave to their reader."""

from types import SimpleNamespace


def _refund(order, amount, idempotency_key):
    return {"order": order, "amount": amount, "key": idempotency_key}


async def _chat(model, messages, key):
    text = f"{model} read {', '.join(role for role, _ in messages if role != 'system')}"
    return SimpleNamespace(text=text, tokens_in=9, tokens_out=4, hit_limit=False)


payments, acme_sdk = SimpleNamespace(refund=_refund), SimpleNamespace(chat=_chat)
