"""Flax models, and faster ways to compute the same functions of the same parameters."""
