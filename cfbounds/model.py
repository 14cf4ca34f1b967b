"""The object that users hold. It only delegates."""

from __future__ import annotations

from cfbounds.knowledge.knowledge import Knowledge


class Model:
    """A discrete causal model, known in full or in part. Models are immutable."""

    knowledge: Knowledge

    @classmethod
    def of(cls, knowledge: Knowledge) -> Model:
        """Wrap knowledge that is already checked."""
        model = cls.__new__(cls)
        model.__dict__["knowledge"] = knowledge
        return model
