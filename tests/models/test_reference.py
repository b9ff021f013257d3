import numpy as np


def test_resnet20_reproduces_the_reference_logits(shared, cifar10, reference_resnet):
    expected = np.load(shared / "reference" / "resnet20_logits.npy")
    found = reference_resnet(cifar10.test.inputs[:1000])
    print(f"largest difference: {abs(found - expected).max():.1e}")
    np.testing.assert_allclose(found, expected, atol=1e-3, rtol=0)
