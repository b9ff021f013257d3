"""`pdejax train` in a process that meets a mishap: `python child.py MISHAP STAGE STEP FLAGS...`."""

import os
import resource
import signal
import sys

import orbax.checkpoint as ocp

from pdejax.cli import main
from pdejax.data.readers.images import Files
from pdejax.runs.journal import FolderJournal
from pdejax.training import loop

mishap, stage, step, *flags = sys.argv[1:]
write, read = FolderJournal.log, Files.read


def die_while_saving(*_, **__):
    """Orbax has written the arrays by now, and has not yet given the checkpoint its name."""
    os.kill(os.getpid(), signal.SIGKILL)


def write_then_suffer(journal, line):
    write(journal, line)
    at = line["step"]
    if journal.name != stage:
        return
    loop._SECONDS_PER_SAVE = 0 if int(step) - 3 <= at <= int(step) and mishap != "SIGTERM" else 60
    if at != int(step):
        return
    if mishap == "kill_in_save":
        ocp.StandardCheckpointHandler.finalize = die_while_saving
    elif mishap == "full_disk":  # No file may grow past 40 kB.
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))
    else:
        os.kill(os.getpid(), getattr(signal, mishap))


def read_and_tell(files, row, crop=None):
    if crop is not None:
        sys.stdout.write(f"cropped {row} {crop(1, 1)};")
    return read(files, row, crop)


FolderJournal.log = write_then_suffer
if mishap == "tell_crops":
    Files.read = read_and_tell
sys.exit(main(["train", *flags]))
