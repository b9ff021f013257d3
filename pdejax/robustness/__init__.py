"""Attacks and certificates, on plain callables and arrays."""
