"""Numbers as people and spreadsheets write them: 1234.5, 1,234.5, 1.234,5 or 1 234,5."""

import math
import re
from collections.abc import Iterable

_SPACES = " \u00a0\u202f\u2009'’"
_WORDS = {"true": 1.0, "false": 0.0}


def _pattern(mark: str, other: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{other}{_SPACES}]\d{{3}})+"
    return re.compile(rf"[-+−]?(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+−]?\d+)?")


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_TO_PYTHON = {
    mark: str.maketrans({"−": "-", mark: ".", **dict.fromkeys(other + _SPACES)})
    for mark, other in (".,", ",.")
}


def parse(text: str, mark: str) -> float | None:
    """The finite number that `text` is, if its decimal mark is `mark`."""
    if _PATTERNS[mark].fullmatch(text) is None:
        return _WORDS.get(text.lower())
    value = float(text.translate(_TO_PYTHON[mark]))
    return value if math.isfinite(value) else None


def is_number(text: str) -> bool:
    return parse(text, ".") is not None or parse(text, ",") is not None


def evidence(texts: Iterable[str]) -> tuple[dict[str, str], list[str]]:
    """For each decimal mark, a text that only it explains; and those that both do, differently."""
    proofs: dict[str, str] = {}
    doubtful = []
    for text in texts:
        if "." in text or "," in text:
            marks = [mark for mark, pattern in _PATTERNS.items() if pattern.fullmatch(text)]
            if len(marks) == 1:
                proofs.setdefault(marks[0], text)
            elif marks:
                doubtful.append(text)
    return proofs, doubtful
