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
_UNSEEN = re.compile("[\u0300-\u036f\u00ad\u200b-\u200d\ufeff]")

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
    counts: Counter[str]
    length: int
    """In words that carry meaning."""


def index_terms(text: str) -> Terms:
    counts = Counter[str]()
    length = 0
    for run, word in _tokens(text):
        if word:
            counts[_stem(word)] += 1
            length += word not in COMMON
        else:
            counts.update([*run, *_pairs(run)])
            length += len(run)
    return Terms(counts, length)


def query_terms(query: str) -> Counter[str]:
    """Common words and particles count only in a query that has nothing else."""
    telling = Counter[str]()
    common = Counter[str]()
    for run, word in _tokens(query):
        if word:
            (common if word in COMMON else telling)[_stem(word)] += 1
        else:
            (common if _PARTICLE.fullmatch(run) else telling).update(_pairs(run) or [run])
    return telling or common


def _tokens(text: str) -> list[tuple[str, str]]:
    """Each is a run of one unspaced script, or else a word."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", _UNSEEN.sub("", unicodedata.normalize("NFKD", text)))
    return _TOKEN.findall(text.casefold())


def _pairs(run: str) -> list[str]:
    return [run[index : index + 2] for index in range(len(run) - 1)]


def _stem(word: str) -> str:
    return _stem_of_short(word[:MAX_WORD])


@lru_cache(maxsize=20_000)
def _stem_of_short(word: str) -> str:
    with _stemming:  # a stemmer has state
        return str(_stemmer.stemWord(word))
