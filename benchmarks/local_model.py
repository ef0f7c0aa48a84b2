"""How fast a local model runs with the vector kernels and without, and how well it decides.

python -m benchmarks.local_model [--model NAME]
python -m benchmarks.local_model --decisions [--model NAME] [--tool-calls native|prompt]
"""

import argparse
import os
import statistics
import sys
import time
from pathlib import Path

from perdure.core.documents import read_document
from perdure.embedded.engine import LlamaEngine
from perdure.embedded.weights import FALLBACK
from tests.rig import until
from tests.rig.llama import Llama, fetch_engine, fetch_model
from tests.rig.processes import Process

EXAMPLE = Path(__file__).parents[1] / "examples" / "support"
PROMPT = "The quick brown fox jumps over the lazy dog again. " * 12
WRITTEN_TOKENS = 16
REFUNDS = {
    "Order A7 was charged twice. Please refund 40 dollars.": ("A7", 40),
    "I see two charges of $19.99 for order B12 on my card. Can you fix that?": ("B12", 19.99),
    "You billed me double for K-204, 75 dollars each time.": ("K-204", 75),
    "My bank shows the 120 dollar payment for order 5531 twice. I want one back.": ("5531", 120),
    "Duplicate payment on order Z9: 8.50 went out on Monday and again on Tuesday.": ("Z9", 8.5),
    "Could you return the extra 62 dollars? Order M31 was paid two times.": ("M31", 62),
}
QUESTIONS = [
    "What are your opening hours?",
    "Do you ship to Canada?",
    "Order C3 arrived today, thanks! It was well worth the 25 dollars.",
    "How long does a refund usually take?",
    "Can I come by on Sunday?",
    "Does the blue kettle from order D8 come with a manual?",
]


def compare_engines(model_name, rounds):
    """Alternate between the engines, so that other load on the machine slows both."""
    engine, model = fetch_engine(), fetch_model(model_name)
    if not engine.environment:
        sys.exit("There is nothing to compare: only the fetched x86-64 Linux engine has kernels.")
    print(f"{model_name} with {engine.environment['LD_PRELOAD']}")
    plain, vector = [], []
    for _ in range(rounds):
        plain.append(measure_speed(model, LlamaEngine(engine.program)))
        vector.append(measure_speed(model, engine))
    for label, key in [("Prompt", "prompt_per_second"), ("Writing", "predicted_per_second")]:
        before = statistics.median(timings[key] for timings in plain)
        after = statistics.median(timings[key] for timings in vector)
        speeds = f"{after:.1f} tokens/s with kernels, {before:.1f} without"
        print(f"{label}: {speeds}, ratio {after / before:.1f}")


def measure_speed(model, engine):
    llama = Llama(model, engine)
    try:
        return llama.complete(PROMPT, n_predict=WRITTEN_TOKENS, ignore_eos=True)["timings"]
    finally:
        llama.stop()


def score_decisions(model_name, tool_calls):
    """Put each message through the support example, and count the right outcomes."""
    config = read_document((EXAMPLE / "perdure.yaml").read_bytes())
    model = {"provider": "local", "model": model_name, "tool_calls": tool_calls}
    path = os.pathsep.join([str(EXAMPLE), *sys.path])
    server = Process(config | {"models": {"local": model}}, PYTHONPATH=path, SHOP_LEDGER=os.devnull)
    try:
        server.start()
        until(lambda: "The local model" in server.log, 3600)
        if "is not available" in server.log:
            sys.exit(server.log)
        answered = sum(send_message(server.api, question) == [] for question in QUESTIONS)
        refunded = sum(
            send_message(server.api, ticket) == [{"order": order, "amount": amount}]
            for ticket, (order, amount) in REFUNDS.items()
        )
    finally:
        server.remove()
    print(f"{model_name}: {refunded} of {len(REFUNDS)} tickets got exactly the right refund")
    print(f"{model_name}: {answered} of {len(QUESTIONS)} questions got an answer and no refund")


def send_message(api, text):
    """Approve whatever the model asks for. Return those refunds, or None if it gave no answer."""
    began = time.monotonic()
    id = api.create(agent="support", input=text)
    refunds = []
    while (execution := api.settle(id))["status"] in ("queued", "running", "waiting"):
        for item in api.pending(id):
            refunds.append(item["arguments"])
            api.send_json(f"/v1/inbox/{item['id']}/approve")
    print(f"{time.monotonic() - began:4.0f} s  {text}")
    print(f"        {refunds} {execution['data'] or execution['error']}", flush=True)
    return refunds if execution["status"] == "completed" else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=FALLBACK, help="a Hugging Face repository")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--decisions", action="store_true")
    parser.add_argument("--tool-calls", choices=["native", "prompt"], default="native")
    options = parser.parse_args()
    if options.decisions:
        score_decisions(options.model, options.tool_calls)
    else:
        compare_engines(options.model, options.rounds)


if __name__ == "__main__":
    main()
