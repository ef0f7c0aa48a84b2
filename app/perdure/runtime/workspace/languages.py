"""Which of Snowball's stemmers suits a text. English needs no choosing: every text gets it."""

import re
import unicodedata

MAX_DETECTED_CHARS = 4000
_CODES = {
    "arabic": "ar",
    "armenian": "hy",
    "basque": "eu",
    "catalan": "ca",
    "czech": "cs sk",
    "danish": "da",
    "dutch": "nl af",
    "esperanto": "eo",
    "estonian": "et",
    "finnish": "fi",
    "french": "fr",
    "german": "de",
    "greek": "el",
    "hindi": "hi",
    "hungarian": "hu",
    "indonesian": "id ms",
    "irish": "ga",
    "italian": "it",
    "lithuanian": "lt",
    "nepali": "ne",
    "norwegian": "no nn",
    "persian": "fa",
    "polish": "pl",
    "portuguese": "pt gl",
    "romanian": "ro",
    "russian": "ru",
    "serbian": "sr hr bs sr-ME",
    "sesotho": "st",
    "spanish": "es gl oc",
    "swedish": "sv",
    "tamil": "ta",
    "turkish": "tr az",
    "yiddish": "yi",
}
"""Each stemmer's language, and those that the detector takes a short text in it for."""
_BY_SCRIPT = {"ARABIC": "arabic", "CYRILLIC": "russian", "DEVANAGARI": "hindi"}
"""For a text too short to tell: the language that most texts in its script are in."""
_FOREIGN_LETTER = re.compile("[\u0400-\u04ff\u0620-\u06ff\u0900-\u097f]")
_REFUSED = re.compile("[\0-\x1f\x7f-\x9f\ud800-\udfff\ufdd0-\ufdef\ufffe-\U0010ffff]")


def detect_languages(text: str) -> list[str]:
    """Return the stemmers for the languages in a text, other than English."""
    import pycld2

    sample = _REFUSED.sub(" ", text[:MAX_DETECTED_CHARS])
    guesses = pycld2.detect(sample, isPlainText=True, bestEffort=True)[2]
    codes = {code for _, code, _, _ in guesses}
    found = [language for language, known in _CODES.items() if codes.intersection(known.split())]
    if not found and (letter := _FOREIGN_LETTER.search(sample)):
        script = unicodedata.name(letter[0], "").partition(" ")[0]
        return [_BY_SCRIPT[script]] if script in _BY_SCRIPT else []
    return found
