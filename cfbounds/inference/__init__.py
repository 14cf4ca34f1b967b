"""The point engine: from a query to its worlds, to their factors, to a number."""
