"""Several processes that train as one. With a single process, each of these is trivial."""

import contextlib
import ipaddress
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from jax.experimental import multihost_utils


def start(coordinator: str | None, num_processes: int | None, process_id: int | None) -> None:
    """Joins the other processes. Without arguments, JAX asks the cluster for them."""
    given = [value is not None for value in (coordinator, num_processes, process_id)]
    if any(given) and not all(given):
        raise ValueError("Give --coordinator, --num_processes and --process_id together.")
    if coordinator is None or num_processes is None or process_id is None:
        try:
            return jax.distributed.initialize()
        except ValueError as error:
            raise ValueError(
                "--distributed found no cluster; give --coordinator, --num_processes and "
                "--process_id."
            ) from error
    host, _, port = coordinator.rpartition(":")
    if not host or not port.isdecimal():
        raise ValueError(f"--coordinator takes HOST:PORT, got {coordinator!r}.")
    if not 0 <= process_id < num_processes:
        raise ValueError(f"--process_id must be from 0 to {num_processes - 1}, got {process_id}.")
    return jax.distributed.initialize(
        coordinator,
        num_processes,
        process_id,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator if _is_loopback(host) else None,
    )


def is_first() -> bool:
    """Whether this is the process that writes. Asking does not start JAX."""
    return not jax.distributed.is_initialized() or jax.process_index() == 0


def gather(values: Sequence[int]) -> np.ndarray:
    """`[processes, len(values)]`. Every process must call it, and waits for the rest."""
    row = np.array(values, np.int32)
    if not jax.distributed.is_initialized():
        return row[None]
    return np.asarray(multihost_utils.process_allgather(row)).reshape(-1, len(row))


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Ends once every process has done the body. If one fails, all do, rather than wait."""
    try:
        yield
    except Exception:
        gather([1])
        raise
    failed = np.flatnonzero(gather([0]))
    if len(failed):
        raise OSError(f"Process {failed[0]} failed; its output says why.")


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False
