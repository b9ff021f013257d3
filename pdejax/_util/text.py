"""Wording that messages share."""

from collections.abc import Sequence


def listed(names: Sequence[object], most: int = 3) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(repr(str(name)) for name in names[:most]) + more
