"""CIFAR by name: fetched and checked once, and read from the disk from then on."""

import os
import tempfile
from pathlib import Path
from typing import NamedTuple

from pdejax._util import files
from pdejax.data.readers.cifar import unpack
from pdejax.data.readers.reading import Reading


class Archive(NamedTuple):
    url: str
    sha256: str


ARCHIVES = {
    "cifar10": Archive(
        "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
        "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
    ),
    "cifar100": Archive(
        "https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz",
        "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
    ),
}


def fetch(name: str) -> Path:
    """The folder with the unpacked files. It appears whole or not at all."""
    root = Path(os.environ.get("PDEJAX_DATA") or files.cache_folder() / "data").expanduser()
    (url, sha256), folder = ARCHIVES[name], root / name
    if folder.is_dir():
        return folder
    import pooch  # With its HTTP client, it is too slow to import with the package.

    archive = root / url.rpartition("/")[2]
    try:
        pooch.retrieve(url, sha256, archive.name, root, progressbar=True)
    except (OSError, ValueError) as error:  # The second is for a wrong checksum.
        cause = str(error).partition(". ")[0]
        other = " The file that is there has another checksum." if archive.exists() else ""
        raise (ValueError if isinstance(error, ValueError) else OSError)(
            f"Could not download {url} ({cause}). Get that file some other way, and put it at "
            f"{archive}; or give --data the place of a copy that you have.{other}"
        ) from error
    with tempfile.TemporaryDirectory(dir=root, prefix=".partial") as scratch:
        unpacked = Path(scratch, name)
        unpacked.mkdir()
        for file_name, content in unpack(archive, Reading()).items():
            files.write(unpacked / file_name, content)
        try:
            unpacked.rename(folder)
        except OSError:
            if not folder.is_dir():  # Otherwise another process was first.
                raise
    return folder
