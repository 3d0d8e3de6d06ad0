"""The `Method` contract, what methods share, and one folder for each method."""
