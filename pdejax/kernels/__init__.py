"""The convolution primitive, its CPU code, and the rewriting of foreign convolutions."""
