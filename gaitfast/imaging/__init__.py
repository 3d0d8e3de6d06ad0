"""Decodes images, finds the body in a mask, and aligns walks."""
