"""What both kinds of model are: a wrapper, which cannot change, around one checked value."""

from typing import Any, ClassVar, NoReturn, Self


class Immutable:
    """Holds one value, as the attribute that `_holds` names. Anything else is a cache."""

    _holds: ClassVar[str]

    @classmethod
    def of(cls, value: object) -> Self:
        """Wrap a value that is already checked."""
        wrapper = cls.__new__(cls)
        wrapper._hold(value)
        return wrapper

    def _hold(self, value: object) -> None:
        self.__dict__[self._holds] = value

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError("Models are immutable.")

    __delattr__ = __setattr__

    def __getstate__(self) -> dict[str, Any]:
        return {self._holds: self.__dict__[self._holds]}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Immutable) and self.__getstate__() == other.__getstate__()

    def __hash__(self) -> int:
        return hash(frozenset(self.__dict__[self._holds].vocabulary.states))
