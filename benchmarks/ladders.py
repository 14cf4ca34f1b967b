"""Fully specified chains of binary variables, in which each depends on the two before it."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

import cfbounds

RULES = {
    "{b} != {a}": lambda a, b: a ^ b,
    "{b}": lambda a, b: b,
    "0": lambda a, b: 0,
    "1": lambda a, b: 1,
}


@dataclass(frozen=True)
class Ladder:
    """The priors of V0, V1, ...: over the states for the first two, and then over the `RULES`."""

    CAUSE: ClassVar[int] = 3
    priors: list[list[float]]

    @classmethod
    def draw(cls, length: int, rng: np.random.Generator) -> "Ladder":
        """Draw rare exceptions to the first rule, so that the cause still matters at the end."""
        rare = rng.uniform(0.1, 1, (length - 2, len(RULES) - 1)) / length
        priors = np.column_stack([1 - rare.sum(axis=1), rare]).tolist()
        return cls(rng.dirichlet([5, 5], 2).tolist() + priors)

    @property
    def evidence(self) -> dict[str, int]:
        """The cause, the last variable and three between them."""
        length = len(self.priors)
        places = self.CAUSE, length // 4, length // 2, 3 * length // 4, length - 1
        return {f"V{place}": state for place, state in zip(places, (1, 1, 1, 0, 1), strict=True)}

    @property
    def query(self) -> str:
        """Whether the last variable would still be 1, had the cause been 0."""
        given = ", ".join(f"{name}={state}" for name, state in self.evidence.items())
        return f"P(V{len(self.priors) - 1}(V{self.CAUSE}=0)=1 | {given})"

    def model(self) -> cfbounds.Model:
        """Build the model."""
        mechanisms = {}
        for place, prior in enumerate(self.priors):
            rules = [rule.format(a=f"V{place - 2}", b=f"V{place - 1}") for rule in RULES]
            mechanisms[f"V{place}"] = dict(zip(rules if place > 1 else (0, 1), prior, strict=True))
        return cfbounds.Model(mechanisms=mechanisms)
