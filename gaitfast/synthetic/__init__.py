"""Synthetic walkers: who they are, how they move, and how a camera and a segmentation see them."""
