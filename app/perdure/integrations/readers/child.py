"""The readers' process: `python -m ….child FORMAT MEDIA_TYPE CHARACTERS SECONDS`.

It reads a file from stdin, and writes JSON to stdout. It runs apart from the server, since a
hostile file can cost a parser any amount of time and memory.
"""

import json
import logging
import resource
import sys
from contextlib import redirect_stdout, suppress
from dataclasses import asdict

from perdure.integrations.readers.dispatch import read_format
from perdure.integrations.readers.document import Document, Full, Refused

MAX_MEMORY_BYTES = 1 << 30
READING_SHARE = 0.75
"""Of the time limit. A reader then stops, so that what it has read is not lost."""


def main(format: str, media_type: str, characters: str, seconds: str) -> dict[str, object]:
    logging.disable()
    sys.setrecursionlimit(10_000)
    limits = {resource.RLIMIT_AS: MAX_MEMORY_BYTES, resource.RLIMIT_CPU: int(seconds) + 1}
    for limit, value in (limits | {resource.RLIMIT_CORE: 0}).items():
        with suppress(ValueError, OSError):  # macOS has no limit on memory
            resource.setrlimit(limit, (value, value))
    document = Document(int(characters), int(seconds) * READING_SHARE)
    try:
        with suppress(Full), redirect_stdout(sys.stderr):
            read_format(format, sys.stdin.buffer.read(), media_type, document)
    except Refused as error:
        if not document.has_content:
            return {"refused": str(error)}
        document.omit(f"The rest was left out. {str(error).removesuffix('.')}")
    return {
        "text": document.text if document.has_content else "",
        "outline": asdict(document.outline),
        "omissions": document.describe_omissions(),
    }


if __name__ == "__main__":
    sys.stdout.write(json.dumps(main(*sys.argv[1:])))
