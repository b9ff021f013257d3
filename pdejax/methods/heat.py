"""The paper's method: the exported residual loss, after a natural base stage."""

import dataclasses
import functools
from typing import Any

import jax

from pdejax._util import checks, options
from pdejax._util.options import option
from pdejax._util.types import PyTree
from pdejax.methods.batch import Batch
from pdejax.methods.evolution import Evolution
from pdejax.methods.method import Context, Outcome
from pdejax.models import Network, Weights
from pdejax.pde.loss import convection_diffusion_loss
from pdejax.pde.probes import PROBES
from pdejax.pde.stencil import OUTPUTS


@dataclasses.dataclass(frozen=True)
class Heat(Evolution):
    """`∂u/∂t = D Δu`, from the base network at t = 0 to the labels at t = T.

    Without a `base`, the labels stand in for a base network that fits its training set exactly.
    """

    weight: float = option(0.05, "λ, the weight of the residual.", check=checks.non_negative)
    diffusion: float = option(1.0, "D, the paper's σ².", check=checks.non_negative, length=2)
    step: float = option(
        0.1, "h, the stencil's step, in input units.", check=checks.positive, length=1
    )
    num_probes: int = option(1, "M, probes for each example.", check=checks.count)
    probe: str = option("gaussian", "The probes' distribution.", choices=PROBES)
    final_time: float = option(1.0, "T, the time of the classifier.", check=checks.positive)
    output: str = option("probabilities", "What must solve the equation.", choices=OUTPUTS)
    time_step: float | None = option(
        None, "Take ∂u/∂t by a difference of this size, not forward mode.", check=checks.positive
    )
    unbiased: bool = option(False, "Multiply two independent residuals instead of squaring one.")
    num_times: int = option(2, "Nodes in time; the paper has the two ends.", check=checks.count)
    random_times: bool = option(False, "Draw the nodes at random for each example.")
    without: str = option(
        "nothing",
        "A term to leave out of the loss, to see what it does.",
        choices=("nothing", "time_derivative", "initial"),
    )

    hint = "a smaller --weight, or a smaller --learning_rate"

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.count("num_times", self.num_times, minimum=1 if self.random_times else 2)
        if self.without == "time_derivative" and self.time_step is not None:
            raise ValueError("--time_step has no effect with --without=time_derivative; drop it.")

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        if not context.images:
            return {"weight": 0.1, "diffusion": 0.1}
        if context.preset == "paper":
            return {}
        # Only a warm start has statistics worth freezing, and live ones need more images.
        frozen = context.given.get("freeze_statistics", context.given.get("warm_start", True))
        return {
            "weight": 0.006,
            "epochs": 1,
            "batch_size": 32,
            "group_size": 4 if frozen else 8,
            "freeze_statistics": frozen,
            "learning_rate": 1e-5 if context.fine_tunes else 0.005,
            "clip_norm": 1.0,  # The first, huge residuals would undo the warm start.
            "weight_decay": 0.0,
        }

    def adapt(self, model: Network) -> Network:
        return model.with_time(self.final_time)

    def equation(self, input_shape: tuple[int, ...]) -> dict[str, Any]:
        return {"diffusion": self.diffusion}

    def loss(self, model: Network, weights: Weights, batch: Batch) -> Outcome:
        settings = {name: getattr(self, name) for name in options.names(Heat)}
        settings |= self.equation(batch.x.shape[1:])
        without = settings.pop("without")

        def apply(
            params: PyTree, state: PyTree, x: jax.Array, t: jax.Array, key: Any, train: bool = True
        ) -> tuple[jax.Array, PyTree]:
            t = jax.lax.stop_gradient(t) if without == "time_derivative" else t
            # All points of an example must get the same noise, or none.
            key = key if model.noise_by_row else None
            return model.apply(params, state, x, t=t, key=key, train=train)

        def evaluate(params: PyTree, state: PyTree, x: Any, t: Any, key: Any) -> jax.Array:
            return apply(params, state, x, t, key, train=False)[0]

        make: Any = functools.partial(convection_diffusion_loss, **settings, has_key=True)
        state = weights.state if jax.tree.leaves(weights.state) and not model.frozen else None
        if state is None:  # Rows are independent, so the probes can go in chunks.
            loss_fn = make(lambda params, x, t, key: evaluate(params, weights.state, x, t, key))
        else:
            loss_fn = make(
                apply, has_state=True, frozen_fn=evaluate if model.returns_moments else None
            )
        if self.base is None:
            base_probs = jax.nn.one_hot(batch.labels, model.num_classes)
        else:
            base_probs = jax.nn.softmax(self.base(batch.x))
        _, aux = loss_fn(
            weights.params, batch.x, batch.labels, base_probs, key=batch.keys, state=state
        )
        terminal = batch.cross_entropy(aux.logits).mean()
        loss = (0 if without == "initial" else aux.initial) + terminal + self.weight * aux.residual
        parts = {"initial": aux.initial, "terminal": terminal, "residual": aux.residual}
        return Outcome(loss, aux.logits, weights.state if state is None else aux.state, parts)
