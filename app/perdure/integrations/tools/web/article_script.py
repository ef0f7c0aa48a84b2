"""From a page's HTML on stdin to its title and its main text, with links, as JSON on stdout.

It is a process of its own, since a page can cost a parser any time and memory.
"""

import json
import sys

import trafilatura

from perdure.core.text import decode_text
from perdure.integrations.readers.html import spell_notation

SHORT = 200
"""If the main text is no longer, the page is no article, and all of its text is taken."""


def main(url: str, media_type: str) -> dict[str, str]:
    html = decode_text(sys.stdin.buffer.read(), media_type).normalize()
    page = trafilatura.load_html(html if "<html" in html.lower() else f"<html>{html}</html>")
    if page is None:
        return {"title": "", "text": ""}
    spell_notation(page)
    title = " ".join((page.findtext(".//title") or "").split())
    page.make_links_absolute(url, handle_failures="ignore")
    text = trafilatura.extract(
        page, output_format="markdown", include_links=True, favor_recall=True
    )
    if len(text or "") < SHORT:
        for link in page.iterfind(".//a[@href]"):
            link.tail = f" ({link.get('href')}){link.tail or ''}"
        for unseen in page.xpath("//head | //script | //style | //template | //noscript"):
            unseen.drop_tree()
        text = " ".join(" ".join(page.itertext()).split())
    return {"title": title[:500], "text": text or ""}


if __name__ == "__main__":
    json.dump(main(*sys.argv[1:]), sys.stdout)
