"""CUDA graphs over fixed buffers."""
