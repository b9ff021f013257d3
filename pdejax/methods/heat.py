"""The paper's method: the exported residual loss, after a natural base stage."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax

from pdejax._util import checks
from pdejax._util.options import option
from pdejax._util.types import Bounds, PyTree
from pdejax.methods.method import Batch, Method, Outcome, Situation
from pdejax.models import Network, Weights
from pdejax.pde.loss import convection_diffusion_loss
from pdejax.pde.probes import PROBES
from pdejax.pde.stencil import OUTPUTS


@dataclasses.dataclass(frozen=True)
class Heat(Method):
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

    needs_base = True
    mend = "a smaller --weight, or a smaller --learning_rate"

    @classmethod
    def defaults(cls, situation: Situation) -> dict[str, Any]:
        if not situation.images:
            return {"weight": 0.1, "diffusion": 0.1}
        if situation.preset == "paper":
            return {}
        # Only a warm start has statistics worth freezing, and live ones need more images.
        frozen = situation.given.get("freeze_statistics", situation.given.get("warm_start", True))
        return {
            "weight": 0.006,
            "epochs": 1,
            "batch_size": 32,
            "group_size": 4 if frozen else 8,
            "freeze_statistics": frozen,
            "learning_rate": 0.005,
            "clip_norm": 1.0,  # The first, huge residuals would undo the warm start.
            "weight_decay": 0.0,
        }

    def adapt(self, network: Network) -> Network:
        return dataclasses.replace(network, final_time=self.final_time)

    def check(self, bounds: Bounds) -> None:
        checks.count("num_times", self.num_times, minimum=1 if self.random_times else 2)
        if self.without == "time_derivative" and self.time_step is not None:
            raise ValueError("--time_step has no effect with --without=time_derivative; drop it.")

    def equation(self, prepared: PyTree) -> dict[str, Any]:
        return {"diffusion": self.diffusion}

    def loss(self, network: Network, weights: Weights, batch: Batch) -> Outcome:
        assert batch.base_logits is not None
        settings = {field.name: getattr(self, field.name) for field in dataclasses.fields(Heat)}
        settings |= self.equation(batch.prepared)
        without = settings.pop("without")

        def timed(fn: Callable[..., Any]) -> Callable[..., Any]:
            if without != "time_derivative":
                return fn
            return lambda params, stats, x, t: fn(params, stats, x, jax.lax.stop_gradient(t))

        apply, apply_train = timed(network.apply), timed(network.apply_train)
        state = weights.stats if weights.stats and not network.freeze_statistics else None
        if state is None:  # Rows are independent, so the probes can go in chunks.
            loss_fn = convection_diffusion_loss(
                lambda params, x, t: apply(params, weights.stats, x, t), **settings
            )
        else:
            loss_fn = convection_diffusion_loss(
                apply_train, has_state=True, frozen_fn=apply, **settings
            )
        base_probs = jax.nn.softmax(batch.base_logits)
        loss, aux = loss_fn(
            weights.params, batch.x, batch.labels, base_probs, key=batch.keys, state=state
        )
        if without == "initial":
            loss = aux.terminal + self.weight * aux.residual
        parts = {"initial": aux.initial, "terminal": aux.terminal, "residual": aux.residual}
        return Outcome(loss, aux.logits, aux.state or weights.stats, parts)
