"""Augmentation on the device. Each function takes one key for each NHWC image."""

from pdejax.data.augment.augmix import augmix
from pdejax.data.augment.autoaugment import autoaugment
from pdejax.data.augment.crop import crop_and_flip, resized_crop_and_flip
from pdejax.data.augment.shifts import SHIFTS

__all__ = ["SHIFTS", "augmix", "autoaugment", "crop_and_flip", "resized_crop_and_flip"]
