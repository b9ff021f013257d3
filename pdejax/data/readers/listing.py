"""The files under a folder, listed once and quickly enough for millions."""

import functools
import os
import warnings
from collections.abc import Sequence
from typing import NamedTuple

from pdejax._util.text import listed

FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP")

_SUFFIXES = tuple(f".{name.lower()}" for name in (*FORMATS, "jpg", "jfif", "pgm", "tif"))
_LITTER = {"thumbs.db", "desktop.ini", "__macosx", "__pycache__", "icon\r"}


class File(NamedTuple):
    """`size` is in bytes, and -1 for a link to nothing."""

    path: str
    size: int

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    def is_image(self) -> bool:
        return self.path.lower().endswith(_SUFFIXES)


class Folder:
    """What a folder holds, in order of name, less what operating systems leave in it."""

    def __init__(self, path: str | os.PathLike[str], above: tuple[str, ...] = ()) -> None:
        self.path, self.name, self._above = os.fspath(path), os.path.basename(path), above

    def __str__(self) -> str:
        return self.path

    @functools.cached_property
    def entries(self) -> list["Folder | File"]:
        if (real := os.path.realpath(self.path)) in self._above:
            raise ValueError(f"{self} is a link to a folder that holds it; remove the link.")
        with os.scandir(self.path) as found:
            kept = [e for e in found if e.name[0] != "." and e.name.lower() not in _LITTER]
        return [
            Folder(entry.path, (*self._above, real)) if entry.is_dir() else _file(entry)
            for entry in sorted(kept, key=lambda entry: entry.name)
        ]

    @functools.cached_property
    def folders(self) -> list["Folder"]:
        return [entry for entry in self.entries if isinstance(entry, Folder)]

    @property
    def files(self) -> list[File]:
        return [entry for entry in self.entries if isinstance(entry, File)]

    def walk(self) -> list[File]:
        """Every file at any depth, through links too."""
        return [
            file
            for entry in self.entries
            for file in (entry.walk() if isinstance(entry, Folder) else [entry])
        ]

    def images(self) -> list[File]:
        return [file for file in self.walk() if file.is_image]

    def has_images(self) -> bool:
        return any(f.is_image for f in self.files) or any(f.has_images() for f in self.folders)


def warn_of_strays(paths: Sequence[str]) -> None:
    if paths:
        warnings.warn(f"Left out, as no images of a known kind: {listed(paths)}.", stacklevel=2)


def _file(entry: os.DirEntry[str]) -> File:
    try:
        return File(entry.path, entry.stat().st_size)
    except FileNotFoundError:
        file = File(entry.path, -1)
    if not file.is_image:  # A missing image is named when it is read, and can be skipped.
        raise ValueError(
            f"{file.path} is a link to {os.readlink(file.path)}, which does not exist. Restore "
            "that, or remove the link."
        )
    return file
