"""CIFAR by name: fetched and checked once, and read from the disk from then on."""

import hashlib
import http.client
import os
import tempfile
import urllib.request
from pathlib import Path
from typing import NamedTuple

from pdejax._util import files
from pdejax._util.progress import progress_bar
from pdejax.data.readers.cifar import unpack
from pdejax.data.readers.reading import Reading

_TIMEOUT_SECONDS = 30


class Archive(NamedTuple):
    url: str
    size: int
    sha256: str


ARCHIVES = {
    "cifar10": Archive(
        "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
        170_052_171,
        "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
    ),
    "cifar100": Archive(
        "https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz",
        168_513_733,
        "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
    ),
}


def fetch(name: str) -> Path:
    """The folder with the unpacked files. It appears whole or not at all."""
    root = Path(os.environ.get("PDEJAX_DATA") or files.cache_folder() / "data").expanduser()
    archive, folder = ARCHIVES[name], root / name
    if folder.is_dir():
        return folder
    root.mkdir(parents=True, exist_ok=True)
    by_hand = root / archive.url.rpartition("/")[2]
    with tempfile.TemporaryDirectory(dir=root, prefix=".partial") as scratch:
        path = (
            by_hand if by_hand.exists() else _download(archive, Path(scratch, "archive"), by_hand)
        )
        with path.open("rb") as file:
            found = hashlib.file_digest(file, "sha256").hexdigest()
        if found != archive.sha256:
            what, mend = (
                (path, "Replace") if path == by_hand else (archive.url, "Try again, or get")
            )
            raise ValueError(
                f"{what} has the SHA-256 {found}, not {archive.sha256}. {mend} the file by hand: "
                f"{archive.url} goes to {by_hand}."
            )
        unpacked = Path(scratch, name)
        unpacked.mkdir()
        for file_name, content in unpack(path, Reading()).items():
            files.write(unpacked / file_name, content)
        try:
            unpacked.rename(folder)
        except OSError:
            if not folder.is_dir():  # Otherwise another process was first.
                raise
    return folder


def _download(archive: Archive, path: Path, by_hand: Path) -> Path:
    try:
        with (
            urllib.request.urlopen(archive.url, timeout=_TIMEOUT_SECONDS) as response,
            path.open("wb") as file,
            progress_bar(by_hand.name, archive.size, "B", delay=0) as bar,
        ):
            while file.tell() <= archive.size and (chunk := response.read(2**18)):
                bar.update(file.write(chunk))
    except (OSError, http.client.HTTPException) as error:
        raise OSError(
            f"Could not download {archive.url} ({error}). Get that file some other way, and put it "
            f"at {by_hand}; or give --data the place of a copy that you have."
        ) from error
    return path
