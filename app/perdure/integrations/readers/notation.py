"""Raised, lowered and struck text, fractions and list numbers, as text that keeps their meaning.

A reader marks each such run, and the document spells them out. Editors split runs anywhere, so
neighbours must be joined first.
"""

import re
from string import ascii_lowercase

_RAISED = "\ufdd0"
_LOWERED = "\ufdd1"
_STRUCK = "\ufdd2"
_END = "\ufdd3"
_RUNS = re.compile(f"([\ufdd0-\ufdd2])[^\ufdd0-{_END}]*{_END}(?:\\1[^\ufdd0-{_END}]*{_END})*")
_MARKS = re.compile(f"[\ufdd0-{_END}]")
_PLAIN = re.compile(r"st|nd|rd|th|er|re|ère|ème|[®™°ºª*†‡]*|\[.*]|\([a-z]\)")
"""Ordinals' endings, signs and citations, which mean the same on the line."""
_LOWERED_DIGITS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_ROMAN = "1000 m 900 cm 500 d 400 cd 100 c 90 xc 50 l 40 xl 10 x 9 ix 5 v 4 iv 1 i"


def mark_raised(text: str) -> str:
    return f"{_RAISED}{spell_scripts(text)}{_END}"


def mark_lowered(text: str) -> str:
    return f"{_LOWERED}{spell_scripts(text)}{_END}"


def mark_struck(text: str) -> str:
    return f"{_STRUCK}{spell_scripts(text)}{_END}"


def spell_scripts(text: str) -> str:
    """Write marked runs as `10^6`, `CO₂` and `~~void~~`."""
    return _RUNS.sub(_spell_run, text) if _END in text else text


def _spell_run(found: re.Match[str]) -> str:
    run = _MARKS.sub("", found[0])
    core = run.strip()
    if core and found[1] == _STRUCK:
        return run.replace(core, f"~~{core}~~", 1)
    if _PLAIN.fullmatch(core):
        return run
    if found[1] == _RAISED:
        spelt = f"^{enclose(core)}"
    else:
        spelt = core.translate(_LOWERED_DIGITS) if core.isdecimal() else f"_{enclose(core)}"
    runs_on = found.string[found.end() : found.end() + 1].isdecimal() and core == run
    return run.replace(core, spelt, 1) + " " * runs_on


def enclose(text: str) -> str:
    """Put brackets around a part of a formula, unless it is one number or name."""
    text = spell_scripts(text).strip()
    return text if re.fullmatch(r"[-\u2212]?(\d+|[^\W\d]+)", text) else f"({text})"


def format_fraction(numerator: str, denominator: str) -> str:
    return f"({enclose(numerator)}/{enclose(denominator)})"


def format_number(number: int, style: str) -> str:
    """Write a list's number in the style whose first number is `a`, `A`, `i`, `I`, `01` or `1`."""
    if style == "01":
        return f"{number:02}"
    if style.lower() not in ("a", "i") or not 0 < number < 4000:
        return str(number)
    if style.lower() == "a":
        rounds, letter = divmod(number - 1, len(ascii_lowercase))
        text = ascii_lowercase[letter] * (rounds + 1)
    else:
        text = ""
        pairs = _ROMAN.split()
        for value, numeral in zip(pairs[::2], pairs[1::2], strict=True):
            times, number = divmod(number, int(value))
            text += numeral * times
    return text.upper() if style.isupper() else text


def format_mathml(tag: str, parts: list[str]) -> str:
    """Join the texts of a MathML element's children."""
    match tag, parts:
        case "mfrac", [numerator, denominator]:
            return format_fraction(numerator, denominator)
        case "msup" | "mover", [base, above]:
            return base + mark_raised(above)
        case "msub" | "munder", [base, below]:
            return base + mark_lowered(below)
        case "msubsup" | "munderover", [base, below, above]:
            return base + mark_lowered(below) + mark_raised(above)
        case "msqrt", _:
            return f"√({''.join(parts)})"
        case "mroot", [base, degree]:
            return f"({base})^(1/{enclose(degree)})"
        case "mtable" | "mtr", _:
            return ("; " if tag == "mtable" else ", ").join(parts)
        case "annotation" | "annotation-xml", _:
            return ""
    return "".join(parts)
