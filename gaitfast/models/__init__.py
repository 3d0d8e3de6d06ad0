"""Thin modules over the ops, and their settings."""
