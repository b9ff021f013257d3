"""Files that survive a crash."""

import os
from pathlib import Path


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pdejax")


def write(path: Path, content: str | bytes | bytearray) -> None:
    """Replaces the file at once, so that a crash or a full disk leaves the old one or the new."""
    partial = path.with_name(path.name + ".partial")
    try:
        with partial.open("wb") as file:
            file.write(
                content.encode(errors="backslashreplace") if isinstance(content, str) else content
            )
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if partial.exists():
            partial.unlink()
        raise OSError(f"Could not write {path}: {error.strerror or error}.") from error
