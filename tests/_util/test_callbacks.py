import subprocess
import sys

PROGRAM = """
import jax, numpy as np
from pdejax._util import callbacks, devices

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)

def first_column(_, x):
    like = jax.ShapeDtypeStruct(x.shape[:1], x.dtype)
    return callbacks.on_host(lambda x: np.asarray(x)[:, 0], like, 2 * x, vmap_method="sequential")

x = np.arange(400, dtype=np.float32)[:, None].repeat(50_000, 1)
for _ in range(10):
    found = devices.run_in_batches(first_column, (), x, per_device=1)
    np.testing.assert_array_equal(found, 2 * np.arange(400))
"""


def test_all_devices_can_call_back_at_once_with_large_arrays():
    # In a process of its own, because the fault is a deadlock, which no test could recover from.
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr
