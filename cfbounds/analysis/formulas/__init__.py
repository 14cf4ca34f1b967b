"""The bounds of a linear problem as exact formulas in its input probabilities."""
