"""The figures that the two papers publish, in percent, for the methods that pdejax has."""

HALF_MOON_NATURAL = {"Clean": 88.6, "PGD-20": 62.3, "Train–test gap": 10.4}

# The heat paper's Tables 1 and 2, as `experiments.rows` names them.
HEAT_ROWS = [
    *(
        f"heat:model={model}:weight={weight}:diffusion={diffusion}"
        for model in ("resnet20", "resnet56")
        for weight, diffusion in ((0.01, 1), (0.05, 1), (0.05, 2))
    ),
    "natural:model=resnet110",
    "noise_injection:model=resnet110:noise_std=0.5",
    "heat:model=resnet110:weight=0.5:diffusion=2",
]

# For each row: clean, then under PGD at ℓ∞ 4/255, ℓ∞ 8/255 and ℓ2 0.5.
HEAT = {
    "cifar10": [
        (86.72, 40.13, 7.8, 45.33),
        (84.78, 45.25, 13.03, 50.57),
        (82.49, 48.29, 17.79, 53.87),
        (87.76, 41.85, 8.1, 46.17),
        (86.01, 47.42, 14.73, 53.05),
        (83.03, 48.73, 18.02, 55.0),
        (93.58, 0.0, 0.0, 0.01),
        (89.9, 22.81, 12.38, 0.1),
        (84.35, 50.76, 19.4, 56.38),
    ],
    "cifar100": [
        (58.77, 19.56, 3.91, 23.98),
        (55.7, 21.79, 5.56, 26.55),
        (52.73, 23.33, 8.27, 28.42),
        (60.2, 19.75, 4.49, 24.93),
        (57.82, 23.26, 6.8, 27.82),
        (53.99, 25.19, 9.41, 29.55),
    ],
}

PDE_PLUS_COLUMNS = ("Clean", "Corrupted", "mCE", "Severity 5", "Severity 5 mCE")
_DATA_SETS = ("cifar10", "cifar100", "tiny-imagenet")

# For each row, at the settings that the paper's baselines likely had: its family, its name in the
# paper, and the PDE_PLUS_COLUMNS of ResNet-18 on each of _DATA_SETS.
PDE_PLUS = {
    "natural": (
        "Std",
        "ERM",
        "95.35/74.63/100/57.19/100",
        "77.71/49.27/100/33.18/100",
        "54.02/25.57/100/15.54/100",
    ),
    "gradient_penalty:weight=0.02": (
        "Lip",
        "GradReg",
        "93.64/77.62/96.29/62.33/91.52",
        "73.80/52.16/96.95/37.33/94.49",
        "52.01/29.20/95.13/19.91/94.86",
    ),
    "noise_injection:noise_std=0.1": (
        "NI",
        "RSE",
        "95.59/77.86/94.12/63.66/89.08",
        "77.98/53.73/94.10/38.03/92.88",
        "53.74/27.99/96.81/18.92/96.11",
    ),
    "noise_injection:noise_std=0.1:num_networks=2": (
        "NI",
        "EnResNet",
        "83.33/74.34/137.98/66.87/63.72",
        "67.11/49.28/103.61/40.24/83.56",
        "49.26/25.83/100.18/19.01/96.55",
    ),
    "gaussian:noise_std=0.05": (
        "DA",
        "Gaussian",
        "92.50/80.46/100.03/68.08/87.22",
        "71.87/54.24/98.34/41.77/89.81",
        "48.89/32.92/90.48/24.57/89.56",
    ),
    "mixup": ("DA", "Mixup", "95.80/80.40///", "79.70/54.20///", "////"),
    "autoaugment": (
        "DA",
        "AutoAug",
        "95.61/85.37/61.74/75.12/62.07",
        "76.34/58.72/83.12/45.38/82.84",
        "52.63/35.14/87.67/25.36/88.54",
    ),
    "augmix": (
        "DA",
        "AugMix",
        "95.26/86.24/60.44/76.06/59.96",
        "77.11/61.93/77.51/48.99/77.52",
        "52.82/37.74/84.06/28.66/84.69",
    ),
    "pgd:epsilon=1/255": (
        "AT",
        "PGD ℓ∞",
        "93.52/82.17/86.53/70.10/78.20",
        "71.78/55.03/93.49/42.04/88.17",
        "49.94/32.54/90.65/23.47/90.63",
    ),
    "pgd:norm=l2:epsilon=0.1": (
        "AT",
        "PGD ℓ2",
        "93.91/83.07/81.06/70.97/75.17",
        "72.50/56.09/91.65/42.82/87.33",
        "51.08/33.46/89.37/24.00/89.92",
    ),
    "pde_plus": (
        "",
        "PDE+",
        "95.59/89.11/48.07/82.81/44.97",
        "78.84/65.62/69.68/54.22/69.43",
        "53.72/39.41/81.80/30.32/82.68",
    ),
}


def pde_plus(row: str, data_set: str) -> dict[str, str] | None:
    """The paper's name for a row, and its figures, some of them blank. None if it has none."""
    if row not in PDE_PLUS or data_set not in _DATA_SETS:
        return None
    family, name, *cells = PDE_PLUS[row]
    figures = cells[_DATA_SETS.index(data_set)].split("/")
    named = {"Name": f"{name} ({family})" if family else name}
    return named | dict(zip(PDE_PLUS_COLUMNS, figures, strict=True)) if any(figures) else None
