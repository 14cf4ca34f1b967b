"""Queries and constraints written out as polynomials, and the solvers for that form."""
