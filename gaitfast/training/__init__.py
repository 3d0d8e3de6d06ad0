"""Training: one loop that both methods share."""
