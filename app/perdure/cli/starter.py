"""`perdure init`: a project that runs as it is."""

from pathlib import Path

from perdure.config.loading import DEFAULT_FILES
from perdure.core.errors import StartupError

FILES = {
    "perdure.yaml": """\
# With no `models`, Perdure uses OPENAI_API_KEY, ANTHROPIC_API_KEY or OLLAMA_HOST if one is set,
# and otherwise downloads a local model.
plugins: [shop]

agents:
  support:
    system: You work in a shop's support team.
    actions: [refund]
    output:
      fields:
        summary: "str: what happened, and what was done"
        risk: low|medium|high
""",
    "shop.py": '''\
from perdure.plugins import Plugin

plugin = Plugin()


@plugin.action(effect="write", approval="{{ arguments.amount > 100 }}")
def refund(order: str, amount: float) -> dict:
    """Pay an amount back to the customer of an order."""
    return {"order": order, "refunded": amount}  # call your payment system here
''',
}
NEXT_STEPS = """\
  perdure serve --reload
  perdure run --agent support "Order A7 was charged 140 dollars twice."
  perdure inbox list"""


def create(folder: Path) -> list[Path]:
    """Write the project.

    It never overwrites, nor hides a configuration of another name. Raises StartupError.
    """
    try:
        for name in (*DEFAULT_FILES, *FILES):
            if (folder / name).exists():
                raise StartupError(f"{folder / name} already exists. Nothing was written.")
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in FILES.items():
            with (folder / name).open("x", encoding="utf-8") as file:
                file.write(text)
    except OSError as error:
        raise StartupError(f"Cannot write {error.filename}: {error.strerror}.") from None
    return [folder / name for name in FILES]
