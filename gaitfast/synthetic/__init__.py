"""Synthetic walkers."""
