"""`@compiled`. Numba is imported at the first call, which `export` and `info` never make."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable)


class _Deferred:
    def __init__(self, function: Callable) -> None:
        self._function = function

    @cached_property
    def dispatcher(self) -> Any:
        from yolo_obb.geometry.machine_code import dispatcher_for

        return dispatcher_for(self._function)

    @property
    def _numba_type_(self) -> Any:
        """What Numba asks of it when another compiled function calls it."""
        return self.dispatcher._numba_type_

    def __call__(self, *arguments: Any) -> Any:
        return self.dispatcher(*arguments)


def compiled(function: Function) -> Function:
    return cast(Function, _Deferred(function))
