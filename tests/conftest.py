import contextlib
import gc
import os

import jax
import pytest

from tests import support

jax.config.update("jax_platforms", os.environ.get("JAX_PLATFORMS", "cpu"))
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """One compilation cache for the tests and their commands, outside the home folder."""
    folder = tmp_path_factory.mktemp("cache")
    jax.config.update("jax_compilation_cache_dir", str(folder / "pdejax" / "xla"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder))
        yield


@pytest.fixture(scope="module", autouse=True)
def _small_process():
    """Thousands of live programs slow Python's collector, and near Linux's limit on mappings."""
    gc.set_threshold(200_000)
    yield
    jax.clear_caches()
    gc.collect()


@pytest.fixture
def float64():
    with jax.enable_x64():
        yield


@pytest.fixture(scope="session", autouse=True)
def _quick_compilation():
    """Most tests compile much and compute little, and take half the time without optimisation."""
    with _optimisation(False):
        yield


@pytest.fixture(autouse=True)
def _optimised_if_marked(request):
    marked = any(request.node.get_closest_marker(name) for name in ("optimised", "slow"))
    with _optimisation(marked):
        yield


@contextlib.contextmanager
def _optimisation(on):
    name = "jax_disable_most_optimizations"
    before = jax.config.values[name]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(name.upper(), str(not on))  # For child processes.
        jax.config.update(name, not on)
        yield
        jax.config.update(name, before)


@pytest.fixture
def key():
    return jax.random.key(0)


@pytest.fixture(scope="session")
def shared():
    """Real CIFAR-10 and the reference ResNet-20, which are not part of the repository."""
    if not support.SHARED.is_dir():
        reason = f"needs the reference data in {support.SHARED} (see docs/development.md)"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return support.SHARED


@pytest.fixture(scope="session")
def native_kernels():
    from pdejax.kernels import native

    if not native.available():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the extension was not built")


@pytest.fixture(scope="session")
def cifar10(shared):
    import pdejax

    return pdejax.load_dataset(shared / "data" / "cifar-10-batches-bin")


@pytest.fixture(scope="session")
def reference_resnet(shared):
    return support.reference_resnet(shared / "reference" / "resnet20.npz")


@pytest.fixture(scope="session")
def tiny_cifar(tmp_path_factory):
    return support.write_cifar10(tmp_path_factory.mktemp("cifar"))


@pytest.fixture(scope="session")
def moons_run(tmp_path_factory):
    """A short finished heat run. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("moons") / "run"
    support.train_moons(folder)
    return folder


@pytest.fixture(scope="session")
def tiny_images():
    """48 and 12 images of 8×8 pixels, in which the brightest channel gives the class away."""
    import pdejax

    return pdejax.load_dataset(support.ROOT / "tests/fixtures/format1/resnet_heat/images.npz")


@pytest.fixture
def rank_promotion():
    """For other libraries' layers, which broadcast as JAX does by default."""
    with jax.numpy_rank_promotion("allow"):
        yield
