"""Exact counterfactuals in linear-Gaussian systems.

In every world a variable is an affine function of the one noise, which is an affine function
of independent standard normals z. So each expression is a *form*: a row that holds its loadings on
z, then its mean. Evidence says that some forms are 0, and conditioning on it projects them out of
the others. Actions replace equations and are never conditioned on.

Whether a loading is zero is judged against the terms that were summed to get it, and never against
another loading, so that no answer depends on the units of the variables.
"""

from cfbounds.inference.gaussian.queries import Normal, abduct, evaluate, predict, sample

__all__ = ["Normal", "abduct", "evaluate", "predict", "sample"]
