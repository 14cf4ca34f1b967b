"""A query's program as cvxpy objects, and bounds under the user's own convex constraints."""
