"""Progress bars on stderr."""

import contextlib
import contextvars
import sys
from collections.abc import Iterator
from typing import Any

from tqdm import tqdm

_shown = contextvars.ContextVar("shown", default=True)


@contextlib.contextmanager
def bars(shown: bool) -> Iterator[None]:
    """Hides every bar of the work inside, unless `shown`."""
    token = _shown.set(shown)
    try:
        yield
    finally:
        _shown.reset(token)


def progress_bar(
    name: str,
    total: int,
    unit: str,
    *,
    initial: int = 0,
    show: bool = True,
    leave: bool = True,
    delay: float | None = None,
) -> Any:
    """A bar with the time left. Short jobs show none, and a log file gets two lines a minute."""
    terminal = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(
        desc=name,
        total=total,
        initial=initial,
        unit=unit,
        unit_scale=unit == "B",
        disable=not (show and _shown.get()),
        leave=leave,
        delay=(1.0 if terminal else 30.0) if delay is None else delay,
        mininterval=0.2 if terminal else 30.0,
        maxinterval=60.0,
        miniters=1,
        smoothing=0.1,
        dynamic_ncols=terminal,
    )
