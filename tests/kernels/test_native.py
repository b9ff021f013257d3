"""The native convolution, on each instruction set that this CPU has."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pdejax.kernels import native
from pdejax.kernels.convolution import conv3x3

pytestmark = pytest.mark.usefixtures("native_kernels")


@pytest.fixture(params=native.INSTRUCTION_SETS)
def instructions(request):
    if request.param not in native.available():
        pytest.skip(f"this CPU lacks {request.param}")
    return request.param


def by_definition(x, kernel, cotangent, stride):
    """The three contractions as sums over the nine taps, in float64."""
    x, kernel, cotangent = (np.asarray(array, float) for array in (x, kernel, cotangent))
    padded = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    output, image, taps = np.zeros_like(cotangent), np.zeros_like(padded), np.zeros_like(kernel)
    for i, j in np.ndindex(3, 3):
        under = np.s_[:, i : i + x.shape[1] : stride, j : j + x.shape[2] : stride]
        output += padded[under] @ kernel[i, j]
        image[under] += cotangent @ kernel[i, j].T
        taps[i, j] = np.tensordot(padded[under], cotangent, ((0, 1, 2), (0, 1, 2)))
    return {"output": output, "image": image[:, 1:-1, 1:-1], "kernel": taps}


def arrays(rng, batch, height, width, inputs, outputs, stride):
    shapes = (
        (batch, height, width, inputs),
        (3, 3, inputs, outputs),
        (batch, -(-height // stride), -(-width // stride), outputs),
    )
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def contracted(x, kernel, cotangent, **options):
    contract = functools.partial(native.contract, **options)
    return {
        "output": contract(x, kernel, cotangent.shape, result="output"),
        "image": contract(kernel, cotangent, x.shape, result="image"),
        "kernel": contract(x, cotangent, kernel.shape, result="kernel"),
    }


@pytest.mark.parametrize("direct", [False, True])
def test_odd_shapes_agree_with_float64(instructions, direct, monkeypatch):
    monkeypatch.setattr(native, "_PRODUCTS_PER_PART", 1)
    rng = np.random.default_rng(direct)
    sizes = ([1, 2, 7], [1, 2, 3, 4, 5, 9, 18], [1, 3, 4, 6, 13, 32])
    channels = [1, 3, 8, 15, 16, 17, 48, 70, 128, 150]
    for _ in range(40):
        shape = [int(rng.choice(each)) for each in (*sizes, channels, channels, [1, 1, 2])]
        given, threads = arrays(rng, *shape), int(rng.choice([1, 3]))
        options = {"stride": shape[-1], "threads": threads, "instructions": instructions}
        found = jax.jit(functools.partial(contracted, direct=direct, **options))(*given)
        for name, expected in by_definition(*given, shape[-1]).items():
            error = abs(found[name] - expected).max() / abs(expected).max()
            assert error < (3e-6 if direct else 5e-5), (name, shape, threads)


@pytest.mark.parametrize("result", ["output", "image"])
def test_every_epilogue_agrees_with_float64(instructions, result, monkeypatch):
    monkeypatch.setattr(native, "_PRODUCTS_PER_PART", 1)
    rng = np.random.default_rng(0)
    sizes = ([1, 5], [2, 5, 18], [3, 13, 70], [3, 17, 32, 70], [3, 17, 32, 70], [1, 1, 2])
    for has_bias, has_addend, rectify, has_gate in np.ndindex(2, 2, 2, 2):
        shape = [int(rng.choice(each)) for each in sizes]
        x, kernel, cotangent = arrays(rng, *shape)
        expected = by_definition(x, kernel, cotangent, shape[-1])[result]
        size, (addend, gate) = abs(expected).max(), rng.standard_normal((2, *expected.shape), "f")
        bias = rng.standard_normal((1, 1, 1, expected.shape[-1]), "f")
        then = native.Epilogue(
            bias if has_bias else None,
            addend if has_addend else None,
            bool(rectify),
            gate if has_gate else None,
            sums=True,
            partner=gate if has_addend else None,
        )
        expected = (expected + has_bias * bias + has_addend * addend).clip(0 if rectify else None)
        expected *= (gate > 0) | (not has_gate)
        operands = (x, kernel) if result == "output" else (kernel, cotangent)
        options = {"stride": shape[-1], "direct": False, "threads": 3, "instructions": instructions}
        found, sums = native.contract(
            *operands, expected.shape, result=result, then=then, **options
        )
        assert abs(found - expected).max() < 5e-5 * size, shape
        terms = np.stack([found, found * (gate if has_addend else found)]).astype(float)
        assert (abs(sums - terms.sum((1, 2, 3))) <= 1e-5 * abs(terms).sum((1, 2, 3))).all(), shape


@pytest.mark.parametrize("stride", [1, 2])
def test_a_rows_bits_depend_on_neither_its_batch_nor_the_threads(instructions, stride, monkeypatch):
    monkeypatch.setattr(native, "_PRODUCTS_PER_PART", 1)
    x, kernel, cotangent = arrays(np.random.default_rng(0), 11, 10, 7, 24, 40, stride)
    x[3], cotangent[3] = np.nan, np.nan
    run = functools.partial(contracted, stride=stride, direct=False, instructions=instructions)
    whole, alone = (
        run(x, kernel, cotangent, threads=3),
        run(x[4:5], kernel, cotangent[4:5], threads=1),
    )
    for name in ("output", "image"):
        assert np.isfinite(alone[name]).all()
        np.testing.assert_array_equal(whole[name][4:5], alone[name])


def test_the_highest_precision_gets_a_direct_sum_wherever_it_is_asked_for():
    """Sums of small whole numbers are exact, but Winograd's sixths are not."""
    x, kernel, cotangent = (
        np.round(3 * a) for a in arrays(np.random.default_rng(0), 2, 8, 8, 16, 16, 1)
    )
    expected = by_definition(x, kernel, cotangent, 1)

    def is_exact(conv):
        found = jax.jit(lambda *at: (conv(*at), *jax.vjp(conv, *at)[1](cotangent)))(x, kernel)
        return [np.array_equal(a, b) for a, b in zip(found, expected.values(), strict=True)]

    assert is_exact(conv3x3) == [False] * 3
    assert is_exact(functools.partial(conv3x3, precision="highest")) == [True] * 3
    assert is_exact(jax.default_matmul_precision("highest")(conv3x3)) == [True] * 3


def test_the_environment_chooses_the_path(monkeypatch):
    def lowered():
        return (
            jax.jit(lambda *at: conv3x3(*at))
            .lower(jnp.ones((1, 4, 4, 8)), jnp.ones((3, 3, 8, 8)))
            .as_text()
        )

    monkeypatch.delenv("PDEJAX_KERNELS", raising=False)
    assert f'"{native.available()[0]}"' in lowered()
    monkeypatch.setenv("PDEJAX_KERNELS", "xla")
    assert "custom_call" not in lowered()
    monkeypatch.setenv("PDEJAX_KERNELS", "avx")
    with pytest.raises(ValueError, match="PDEJAX_KERNELS must be one of"):
        lowered()
