"""The point engine: from a query to its worlds, from worlds to factors, from factors to a number."""
