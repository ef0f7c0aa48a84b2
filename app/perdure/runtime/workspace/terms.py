"""From text to the terms that keyword search matches. The index stores them, so they are a format.

Words lose their case, their Latin accents and their English endings. Scripts that are written
without spaces are indexed by each character and by each pair of neighbours.
"""

import re
import unicodedata
from collections import Counter
from functools import lru_cache
from threading import Lock
from typing import NamedTuple

import Stemmer

MAX_WORD = 64
_HAN = "\u3005\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003134f"
_HIRAGANA = "\u3041-\u309f"
_KATAKANA = "\u30a1-\u30fa\u30fc-\u30ff"
_HANGUL = "\uac00-\ud7af"
_THAI_AND_NEIGHBOURS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
_UNSPACED = (_HAN, _HIRAGANA, _KATAKANA, _HANGUL, _THAI_AND_NEIGHBOURS)
_INDIC = "\u0900-\u0963\u0966-\u0dff"
"""Its vowel signs are parts of words, though `\\w` leaves them out."""
_TOKEN = re.compile(
    f"({'|'.join(f'[{script}]+' for script in _UNSPACED)})"
    f"|((?:[^\\W_{''.join(_UNSPACED)}]|[{_INDIC}])+)"
)
_PARTICLE = re.compile(f"[{_HIRAGANA}]")
_INVISIBLE = re.compile("[\u0300-\u036f\u00ad\u200b-\u200d\ufeff]")

_COMMON = """a about after again all also am an and any are as at be because been before being both
but by can could d did do does doing each for from had has have having he her here hers him his how
i if in into is it its just ll m may me might more most must my no nor not of on once only or other
our ours re s shall she should so some such t than that the their theirs them then there these they
this those through to too until us ve very was we were what when where which while who whom whose
why will with would you your yours"""
COMMON = frozenset(_COMMON.split())

_stemmer = Stemmer.Stemmer("english", 0)
_stemming = Lock()


class Terms(NamedTuple):
    """How often each term occurs in a text."""

    counts: Counter[str]
    length: int
    """In words that carry meaning."""


def index_terms(text: str) -> Terms:
    """Count the terms under which a text is indexed."""
    counts = Counter[str]()
    length = 0
    for run, word in _tokenize(text):
        if word:
            counts[_stem(word)] += 1
            if word not in COMMON:
                length += 1
        else:
            counts.update([*run, *_list_pairs(run)])
            length += len(run)
    return Terms(counts, length)


def query_terms(query: str) -> Counter[str]:
    """Count the terms that a query looks for.

    Common words and particles count only in a query that has nothing else.
    """
    significant = Counter[str]()
    common = Counter[str]()
    for run, word in _tokenize(query):
        if word:
            (common if word in COMMON else significant)[_stem(word)] += 1
        else:
            (common if _PARTICLE.fullmatch(run) else significant).update(_list_pairs(run) or [run])
    return significant or common


def _tokenize(text: str) -> list[tuple[str, str]]:
    """Split a text into runs of one unspaced script, and words."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", _INVISIBLE.sub("", unicodedata.normalize("NFKD", text)))
    return _TOKEN.findall(text.casefold())


def _list_pairs(run: str) -> list[str]:
    return [run[index : index + 2] for index in range(len(run) - 1)]


def _stem(word: str) -> str:
    return _stem_of_short(word[:MAX_WORD])


@lru_cache(maxsize=20_000)
def _stem_of_short(word: str) -> str:
    with _stemming:  # a stemmer has state
        return str(_stemmer.stemWord(word))
