"""Pictures, drawn with matplotlib. Each function takes an optional `ax` and returns the Axes."""
