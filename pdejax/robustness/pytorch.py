"""A PyTorch module as a JAX function, which calls back to PyTorch for values and gradients."""

import copy
import functools
import itertools
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pdejax._util import checks
from pdejax._util.callbacks import on_host
from pdejax._util.types import AnyArray, BatchedFn


def from_torch(module: Any, *, channels_first: bool = True) -> BatchedFn:
    """A `torch.nn.Module` as an `fn`, for the attacks, the certificates and `evaluate`.

    The module runs in PyTorch, on the device and in the type of its own parameters. The function
    works under `jit` and has first derivatives in reverse mode, so it has no exact Laplacian.

    Args:
        module: Maps a batch to its logits. Call `module.eval()` first.
        channels_first: Whether the module takes NCHW images, as most do. The function always takes
            NHWC, as all of pdejax does. Inputs that are not images are passed as they are.
    """
    try:
        import torch
    except ImportError as error:
        raise ImportError("from_torch needs PyTorch: pip install 'pdejax[torch]'") from error
    if not isinstance(module, torch.nn.Module):
        raise TypeError(
            f"from_torch takes a torch.nn.Module, got {type(module).__name__}. Saved weights go "
            "into their module first, with load_state_dict."
        )
    if any(part.training for part in module.modules()):
        warnings.warn(
            "The module is in training mode, in which dropout and batch normalisation make every "
            "result unreliable. Pass module.eval().",
            stacklevel=2,
        )
        module = copy.deepcopy(module)  # Attacks would overwrite its running statistics.
    host = _Host(module, channels_first)

    def logits_like(x: jax.Array) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((len(x), host.num_classes(x.shape[1:])), x.dtype)

    def call(fn: Any, like: Any, *arrays: jax.Array) -> Any:
        return on_host(fn, like, *arrays, vmap_method="sequential")

    @jax.custom_vjp
    def logits(x: jax.Array) -> jax.Array:
        return call(host.logits, logits_like(x), x)

    def forward(x: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        ticket_like = jax.ShapeDtypeStruct((), jnp.int32)
        found, ticket = call(host.forward, (logits_like(x), ticket_like), x)
        return found, (x, ticket)

    def backward(kept: tuple[jax.Array, jax.Array], weights: jax.Array) -> tuple[jax.Array]:
        like = jax.ShapeDtypeStruct(kept[0].shape, kept[0].dtype)
        return (call(host.backward, like, *kept, weights),)

    logits.defvjp(forward, backward)

    def fn(x: AnyArray) -> jax.Array:
        return logits(checks.inputs(x))

    return jax.tree_util.Partial(fn)


class _Host:
    """The module, on NumPy arrays. Each device's thread may call it at the same time."""

    def __init__(self, module: Any, channels_first: bool) -> None:
        self._module, self._channels_first = module, channels_first
        self.num_classes = functools.cache(self._num_classes)
        # A forward pass leaves its graph here under a ticket, so that the backward pass need not
        # repeat it. Graphs that nobody collects drop out.
        self._graphs: dict[int, tuple[Any, ...]] = {}
        self._tickets, self._most_graphs = itertools.count(), jax.local_device_count()

    def logits(self, x: AnyArray) -> np.ndarray:
        return _to_numpy(self._run(x, with_graph=False)[1], x)

    def forward(self, x: AnyArray) -> tuple[np.ndarray, np.int32]:
        ticket = next(self._tickets) % 2**31
        self._graphs[ticket] = graph = self._run(x, with_graph=True)
        for old in list(self._graphs)[: -self._most_graphs]:
            self._graphs.pop(old, ())
        return _to_numpy(graph[1], x), np.int32(ticket)

    def backward(self, x: AnyArray, ticket: AnyArray, weights: AnyArray) -> np.ndarray:
        import torch

        inputs, logits = self._graphs.pop(int(ticket), None) or self._run(x, with_graph=True)
        if not logits.requires_grad:
            return np.zeros(x.shape, x.dtype)
        cotangent = torch.tensor(np.asarray(weights)).to(logits)
        (gradient,) = torch.autograd.grad(logits, inputs, cotangent, materialize_grads=True)
        return _to_numpy(gradient, x)

    def _run(self, x: AnyArray, with_graph: bool) -> tuple[Any, Any]:
        import torch

        tensors = itertools.chain(self._module.parameters(), self._module.buffers())
        like = next((tensor for tensor in tensors if tensor.is_floating_point()), torch.zeros(()))
        inputs = torch.tensor(np.asarray(x)).to(like).requires_grad_(with_graph)
        with torch.set_grad_enabled(with_graph):
            turn = self._channels_first and x.ndim == 4
            # Contiguous, since many modules flatten their features with `view`.
            return inputs, self._module(inputs.permute(0, 3, 1, 2).contiguous() if turn else inputs)

    def _num_classes(self, shape: tuple[int, ...]) -> int:
        try:
            output = self._run(np.zeros((2, *shape), np.float32), with_graph=False)[1]
        except RuntimeError as error:
            order = " Pass images as NHWC; pdejax turns them." if len(shape) == 3 else ""
            raise ValueError(
                f"The module cannot take examples of shape {shape}.{order} PyTorch says: {error}"
            ) from error
        return checks.logits(output, 2, "The module")


def _to_numpy(tensor: Any, like: AnyArray) -> np.ndarray:
    return tensor.detach().cpu().double().numpy().astype(like.dtype)
