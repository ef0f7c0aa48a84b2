"""Reading 1 MB of output against 100 KB, in 4-character chunks: `python -m benchmarks.parsing`."""

import gc
import json
import sys
import time

from perdure.runtime.output.contract import OutputContract
from perdure.runtime.output.spec import OutputSpec

FIELDS = {"text": "str", "rows": [{"id": "int", "label": "str"}]}
TEMPLATES = {
    "json": '{"text": %(quoted)s, "rows": %(rows)s}',
    "xml_field": '<field name="text">%(text)s</field><field name="rows">%(rows)s</field>',
    "hybrid": "### text\n%(text)s\n### rows\n```json\n%(rows)s\n```",
    "flat_markdown": "### text\n%(text)s\n### rows\n%(rows)s",
    "yaml_literal": "text: |\n  %(indented)s\nrows: %(rows)s",
}
ROUNDS, MOST = 5, 12


def answer(format, size):
    """Half of it is one long text, and half many small objects."""
    text = "\n".join(['A line with "quotes" and <tags> in it.'] * (size // 80))
    rows = [{"id": 100_000 + n, "label": "a short label"} for n in range(size // 84)]
    parts = {"text": text, "quoted": json.dumps(text), "indented": text.replace("\n", "\n  ")}
    return TEMPLATES[format] % (parts | {"rows": json.dumps(rows)}), {"text": text, "rows": rows}


def seconds_to_read(format, size):
    written, data = answer(format, size)
    reader = OutputContract(OutputSpec(fields=FIELDS, format=format), {}).reader()
    chunks = [written[at : at + 4] for at in range(0, len(written), 4)]
    gc.collect()
    started = time.process_time()
    for chunk in chunks:
        reader.feed(chunk)
    reader.close()
    seconds = time.process_time() - started
    assert reader.parsed_answers[0].data == data
    return seconds


def main():
    ratios = []
    for format in TEMPLATES:
        small = large = 0
        for _ in range(ROUNDS):  # in turns, and for equally long, so that noise falls on both
            small += sum(seconds_to_read(format, 10**5) for _ in range(10)) / 10 / ROUNDS
            large += seconds_to_read(format, 10**6) / ROUNDS
        ratios.append(large / small)
        print(f"{format}: {small * 1e3:.0f} ms, {large * 1e3:.0f} ms, ratio {ratios[-1]:.1f}")
    sys.exit(max(ratios) > MOST)


if __name__ == "__main__":
    main()
