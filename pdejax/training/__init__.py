"""Configs, the step, the loop, run folders and their evaluation."""
