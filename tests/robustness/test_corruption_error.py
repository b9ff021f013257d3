import numpy as np
import pytest

from pdejax.robustness.corruption_error import mce, relative_mce

# Published by Yuan et al. (2024), for each of the 15: ERM and PDE+ on CIFAR-10-C, then CIFAR-100-C.
ACCURACIES = np.array(
    [
        (83.20, 90.09, 55.40, 66.68),
        (89.35, 93.56, 64.65, 69.84),
        (80.05, 89.82, 50.49, 63.15),
        (55.02, 76.32, 24.18, 46.99),
        (82.74, 94.12, 60.03, 76.50),
        (78.48, 91.91, 55.45, 73.08),
        (78.79, 92.81, 53.60, 74.38),
        (48.15, 83.59, 23.02, 50.80),
        (60.63, 87.63, 31.44, 58.81),
        (53.04, 85.10, 25.48, 61.48),
        (75.68, 86.05, 52.45, 68.26),
        (94.04, 94.84, 73.72, 76.19),
        (76.34, 93.22, 55.38, 66.57),
        (78.97, 87.15, 52.31, 61.59),
        (85.05, 90.41, 61.50, 69.98),
    ]
)


@pytest.mark.parametrize(
    ("column", "clean", "expected"),
    [(0, (0.9535, 0.9559), (48.08, 33.84)), (2, (0.7771, 0.7884), (69.69, 47.46))],
)
def test_the_published_accuracies_give_the_published_ratios(column, clean, expected):
    baseline, ours = ACCURACIES.T[column : column + 2] / 100
    found = (
        mce(ours, baseline),
        relative_mce(ours, baseline, clean=clean[1], baseline_clean=clean[0]),
    )
    # The accuracies are rounded to 0.01, which the relative ratio's small differences magnify.
    assert 100 * found[0] == pytest.approx(expected[0], abs=0.01)
    assert 100 * found[1] == pytest.approx(expected[1], abs=0.04)


def test_errors_are_summed_over_severities_before_they_are_divided():
    assert mce([[0.9, 0.5]], [[1.0, 0.2]]) == pytest.approx(0.6 / 0.8)


def test_a_ratio_to_no_loss_is_undefined():
    assert mce([0.5, 0.5], [0.5, 1.0]) is None
    assert relative_mce([0.5], [0.7], clean=0.8, baseline_clean=0.69) is None
    with pytest.raises(ValueError, match="shape"):
        mce([0.5, 0.5], [0.5])
