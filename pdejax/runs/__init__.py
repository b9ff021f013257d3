"""Configs and presets, the run folder, its checkpoints and results, prediction and export."""
