"""Laplacians and losses, on plain callables and arrays."""
