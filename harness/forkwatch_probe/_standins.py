"""Puts a function of ours in place of a built-in one, so that the job can hardly tell."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any


class StandIn:
    """Calls `call` with the original first. Like a built-in, and unlike a function, it never becomes a method."""

    def __init__(self, module: ModuleType, name: str, call: Callable[..., Any]) -> None:
        self.__wrapped__, self._call = getattr(module, name), call
        self.__name__ = self.__qualname__ = name
        self.__module__ = module.__name__
        setattr(module, name, self)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._call(self.__wrapped__, *arguments, **options)

    def __reduce__(self) -> str:
        return self.__name__
