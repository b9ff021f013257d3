"""Files that survive a crash."""

import os
import re
from pathlib import Path


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pdejax")


def local(path: str | os.PathLike[str]) -> Path:
    """`path` with `~` expanded. A URL is refused, as it would become a folder named `gs:`."""
    if re.match(r"[a-zA-Z][a-zA-Z0-9+.-]+:/", os.fspath(path)):
        raise ValueError(
            f"{os.fspath(path)} is a URL, and pdejax works on local files. Mount the bucket (with "
            "gcsfuse or s3fs, for instance) or copy the files, and give that path."
        )
    return Path(path).expanduser()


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
