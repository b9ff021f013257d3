import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pdejax
from benchmarks import hardened
from tests.support import uniform

torch = pytest.importorskip("torch", reason="needs PyTorch: pip install '.[torch]'")
KEY = jax.random.key(0)


class Small(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.norm = torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4)
        self.head, self.calls = torch.nn.Linear(4 * 4 * 6, 3), 0

    def forward(self, x):
        self.calls += 1
        return self.head(torch.tanh(self.norm(self.conv(x))).view(len(x), -1))


X = np.asarray(uniform(0, 5, 6, 8, 3))


def test_values_and_gradients_are_the_modules_own_on_turned_images():
    module = Small().eval()
    turned = torch.tensor(X.transpose(0, 3, 1, 2).copy(), requires_grad=True)
    logits = module(turned)
    (gradient,) = torch.autograd.grad(logits.square().sum(), turned)

    fn = pdejax.from_torch(module)
    np.testing.assert_allclose(fn(X), logits.detach(), atol=1e-6)
    slope, module.calls = jax.jit(jax.grad(lambda x: jnp.square(fn(x)).sum())), 0
    np.testing.assert_allclose(slope(X), gradient.permute(0, 2, 3, 1), atol=1e-6)
    assert module.calls == 1
    assert all(parameter.grad is None for parameter in module.parameters())


def test_vectors_in_double_precision_and_several_gradients_of_one_pass():
    module = torch.nn.Linear(4, 3).double().eval()
    jacobian = jax.jacrev(pdejax.from_torch(module))(jnp.ones((1, 4)))
    np.testing.assert_allclose(jacobian[0, :, 0], module.weight.detach(), atol=1e-6)


def test_training_mode_is_warned_of_and_the_statistics_are_kept():
    module = Small()
    with pytest.warns(UserWarning, match="training mode"):
        fn = pdejax.from_torch(module)
    fn(X)
    assert module.training
    assert not module.norm.running_mean.any()


def test_mistakes_are_named():
    fn = pdejax.from_torch(Small().eval())
    with pytest.raises(ValueError, match="Pass images as NHWC"):
        fn(X.transpose(0, 3, 1, 2))
    with pytest.raises(TypeError, match="load_state_dict"):
        pdejax.from_torch(Small().state_dict())
    with pytest.raises(TypeError, match="Use stochastic_laplacian"):
        pdejax.exact_laplacian(fn, X)


@pytest.mark.optimised
@pytest.mark.slow
def test_a_network_and_its_twin_get_the_same_figures(shared):
    layers = hardened.read_layers(shared / "reference" / "cifar_cnn_adv.npz")
    examples = np.load(shared / "reference" / "cifar_cnn_adv_images.npz")
    data = examples["images"][:32], examples["labels"][:32]
    options = {"epsilon": 2 / 255, "audit": "adaptive", "num_samples": 300, "num_certified": 4}
    with pytest.warns(UserWarning, match="larger radii are left out"):
        ours, theirs = (
            pdejax.evaluate(fn, data, progress=False, **options)
            for fn in (hardened.in_jax(layers), pdejax.from_torch(hardened.in_torch(layers)))
        )
    assert ours.audited_accuracy < ours.clean_accuracy
    assert [m["accuracy"] for m in ours.measurements] == [
        m["accuracy"] for m in theirs.measurements
    ]
