"""The numbers that pandas leaves as text: 1,234.5, 1.234,5, 1 234,5, $12 or 5%.

Its own `thousands=` would take any grouping, and so read 1,5 as 15.
"""

import functools
import re

_SPACES, _SIGNS = " \u00a0\u202f\u2009'’", "$€£%"
_WORDS = {"true": 1.0, "false": 0.0}
_PATTERNS = {
    mark: re.compile(
        rf"[-+−]?[$€£]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other}{_SPACES}]\d{{3}})+)(?:[{mark}]\d*)?"
        rf"|[{mark}]\d+)(?:[eE][-+−]?\d+)?(?:\s?[€%])?"
    )
    for mark, other in (".,", ",.")
}
_TO_PYTHON = {
    mark: str.maketrans({"−": "-", mark: ".", **dict.fromkeys(other + _SPACES + _SIGNS)})
    for mark, other in (".,", ",.")
}


def parse(text: str, mark: str) -> float | None:
    """The number that `text` is, if its decimal mark is `mark`."""
    if _PATTERNS[mark].fullmatch(text) is None:
        return _WORDS.get(text.lower())
    return float(text.translate(_TO_PYTHON[mark]))


@functools.lru_cache(maxsize=4096)
def marks(text: str) -> str:
    """The decimal marks with which `text` is a number."""
    return "".join(mark for mark in _PATTERNS if parse(text, mark) is not None)


def is_number(text: str) -> bool:
    return bool(marks(text))
