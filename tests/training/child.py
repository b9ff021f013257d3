"""`pdejax train` in a process that meets a mishap: `python child.py MISHAP STAGE STEP FLAGS...`."""

import os
import resource
import signal
import sys

from pdejax.cli import main
from pdejax.training import checkpoints, loop, metrics

mishap, stage, step, *flags = sys.argv[1:]
write, checksum = metrics.MetricsLog.write, checkpoints._checksum


def die_while_saving(path, sync=False):
    if sync:
        os.kill(os.getpid(), signal.SIGKILL)
    return checksum(path)


def write_then_suffer(log, at, *rest):
    write(log, at, *rest)
    if log._stage_name != stage:
        return
    loop._SECONDS_PER_SAVE = 0 if int(step) - 3 <= at <= int(step) and mishap != "SIGTERM" else 60
    if at != int(step):
        return
    if mishap == "kill_in_save":
        checkpoints._checksum = die_while_saving
    elif mishap == "full_disk":  # No file may grow past 40 kB.
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))
    else:
        os.kill(os.getpid(), getattr(signal, mishap))


metrics.MetricsLog.write = write_then_suffer
sys.exit(main(["train", *flags]))
