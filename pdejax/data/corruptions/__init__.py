"""The common corruptions of Hendrycks and Dietterich (2019), on the host.

Each takes `[B, C, H, W]` float32 planes in [0, 1], a NumPy generator and its constants, and
returns planes that may leave that range.
"""
