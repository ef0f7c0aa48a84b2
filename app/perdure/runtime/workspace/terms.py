"""From text to the terms that keyword search matches. The index stores them, so they are a format.

Words lose their case, their Latin accents and their English endings. Scripts that are written
without spaces are indexed by each character and by each pair of neighbours. A text in another
language is indexed by that language's stems as well, so a wrong guess of it hides nothing.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cache, lru_cache
from threading import Lock
from typing import NamedTuple

import Stemmer

from perdure.runtime.workspace.languages import detect_languages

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
_VOWEL_MARKS = re.compile(
    "[\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7"
    "\u0610-\u061a\u0640\u064b-\u065f\u0670\u06d6-\u06ed]"
)
"""Hebrew's and Arabic's, with the hamza and the stroke that only stretches a word."""
_POWER = re.compile("(?<=[0-9])(?=[\u00b2\u00b3\u00b9\u2070\u2074-\u2079\u00bc-\u00be])")
SECONDARY_WEIGHT = 0.5
"""Of a stem in another language, since an exact match in that language counts twice."""

_COMMON = """a about after again all also am an and any are as at be because been before being both
but by can could d did do does doing each for from had has have having he her here hers him his how
i if in into is it its just ll m may me might more most must my no nor not of on once only or other
our ours re s shall she should so some such t than that the their theirs them then there these they
this those through to too until us ve very was we were what when where which while who whom whose
why will with would you your yours"""
COMMON = frozenset(_COMMON.split())

_stemming = Lock()


class Terms(NamedTuple):
    """How often each term occurs in a text."""

    counts: Counter[str]
    length: int
    """In words that carry meaning."""
    languages: list[str]
    """Those besides English whose stems are counted."""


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
    languages = detect_languages(text)
    counts.update(_list_stems(text, languages))
    return Terms(counts, length, languages)


def list_terms(text: str, languages: Sequence[str]) -> set[str]:
    """Return the terms of a text whose languages are known."""
    found = set(_list_stems(text, languages))
    for run, word in _tokenize(text):
        found.update([_stem(word)] if word else [*run, *_list_pairs(run)])
    return found


def weigh_terms(query: str, languages: Sequence[str]) -> dict[str, float]:
    """Return all that a query looks for in an index that has these languages, with weights."""
    primary = query_terms(query)
    secondary = Counter(_list_stems(query, languages))
    if not query.isascii():
        secondary |= _count_sought(_tokenize_as_first_released(query))
    return {term: count * SECONDARY_WEIGHT for term, count in secondary.items()} | dict(primary)


def query_terms(query: str) -> Counter[str]:
    """Count the terms that a query looks for.

    Common words and particles count only in a query that has nothing else.
    """
    return _count_sought(_tokenize(query))


def _count_sought(tokens: list[tuple[str, str]]) -> Counter[str]:
    significant = Counter[str]()
    common = Counter[str]()
    for run, word in tokens:
        if word:
            (common if word in COMMON else significant)[_stem(word)] += 1
        else:
            (common if _PARTICLE.fullmatch(run) else significant).update(_list_pairs(run) or [run])
    return significant or common


def _tokenize(text: str) -> list[tuple[str, str]]:
    """Split a text into runs of one unspaced script, and words."""
    if not text.isascii():
        text = _VOWEL_MARKS.sub("", unicodedata.normalize("NFKD", _POWER.sub(" ", text)))
    return _tokenize_as_first_released(text)


def _tokenize_as_first_released(text: str) -> list[tuple[str, str]]:
    """Split a text as indexes from 0.1.0 have it, where a vowel mark ends a word."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", _INVISIBLE.sub("", unicodedata.normalize("NFKD", text)))
    return _TOKEN.findall(text.casefold())


def _list_pairs(run: str) -> list[str]:
    return [run[index : index + 2] for index in range(len(run) - 1)]


def _list_stems(text: str, languages: Sequence[str]) -> list[str]:
    """List each word's stem in each language. The stemmers need the accents, so those go last."""
    if not languages:
        return []
    text = _VOWEL_MARKS.sub("", unicodedata.normalize("NFKC", text).replace("\u00ad", ""))
    lowered = text.replace("\u0130", "i").lower()
    words = [word for _, word in _TOKEN.findall(lowered) if word and not word.isdecimal()]
    return [
        f"{language}:{_stem(word, language)}"
        for language in languages
        for word in words
        if word not in COMMON
    ]


def _stem(word: str, language: str = "english") -> str:
    return _stem_of_short(word[:MAX_WORD], language)


@lru_cache(maxsize=20_000)
def _stem_of_short(word: str, language: str) -> str:
    with _stemming:  # a stemmer has state
        stem = str(_load_stemmer(language).stemWord(word))
    return stem if language == "english" else _INVISIBLE.sub("", unicodedata.normalize("NFD", stem))


@cache
def _load_stemmer(language: str) -> Stemmer.Stemmer:
    return Stemmer.Stemmer(language, 0)
