"""Training on adversarial examples: PGD (Madry et al., 2018), and its cheap case, FGSM."""

import dataclasses
from typing import Any

from jax import lax

from pdejax._util import checks, keys
from pdejax._util.options import option
from pdejax.data.scale import default_epsilon
from pdejax.methods.batch import Batch
from pdejax.methods.method import Context, Method, Outcome
from pdejax.methods.natural import Natural
from pdejax.models import Network, Weights
from pdejax.robustness.pgd import pgd
from pdejax.robustness.threats import NORMS, make_threat


@dataclasses.dataclass(frozen=True)
class Fgsm(Method):
    """One step of 1.25 ε from a random start (Wong et al., 2020).

    With a `spread`, the ball itself is centred on a random point, and the attack starts at that
    centre. One step then reaches its edge. A spread of 2 is N-FGSM (de Jorge et al., 2022).

    The attack sees the running statistics, as an attacker of the finished model would.
    """

    epsilon: float = option(
        4 / 255, "The radius trained against.", check=checks.non_negative, length=1
    )
    norm: str = option("linf", "The norm of that radius.", choices=NORMS)
    spread: float = option(
        0.0,
        "Move each example at random by up to so many radii, and attack from there. N-FGSM has 2.",
        check=checks.non_negative,
        static=True,
    )

    hint = "a smaller --epsilon, or a smaller --learning_rate"

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        radius = default_epsilon(context.images, context.given.get("norm", "linf"))
        return {"epsilon": radius} | context.hardening

    @property
    def ball(self) -> tuple[float, str]:
        return self.epsilon, self.norm

    def adapt(self, model: Network) -> Network:
        make_threat(self.epsilon, self.norm, model.bounds)
        return model

    def steps(self) -> tuple[int, float]:
        """The attack's number of steps, and their length in radii."""
        return 1, 1.25

    def loss(self, model: Network, weights: Weights, batch: Batch) -> Outcome:
        fixed, (num_steps, length) = lax.stop_gradient(weights), self.steps()
        centre = batch.x
        if self.spread:
            threat = make_threat(self.epsilon, self.norm, batch.bounds, centre.shape[1:])
            wider = dataclasses.replace(threat, epsilon=self.spread * self.epsilon)
            centre = wider.sample(keys.cheaper(keys.fold(batch.keys, 0)), centre)
        adversarial = pgd(
            lambda x: model.logits(fixed, x),
            centre,
            batch.labels,
            epsilon=self.epsilon,
            step_size=length * self.epsilon,
            num_steps=num_steps,
            norm=self.norm,
            bounds=batch.bounds,
            random_start=not self.spread,
            key=batch.keys,
            chunk_size=len(batch.x),  # A group is a chunk already, and smaller ones are slower.
        )
        return Natural().loss(model, weights, batch._replace(x=adversarial))


@dataclasses.dataclass(frozen=True)
class Pgd(Fgsm):
    """Several steps from a random start, 2.5 ε long in all."""

    num_steps: int = option(7, "Steps of the attack.", check=checks.count)

    def steps(self) -> tuple[int, float]:
        return self.num_steps, 2.5 / self.num_steps
