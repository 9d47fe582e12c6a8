"""Masked diffusion against autoregressive training on carry-limited addition."""
