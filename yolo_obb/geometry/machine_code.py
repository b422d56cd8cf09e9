"""Numba, with its cache wherever one can be kept. A cache that is cut short or unwritable costs only time."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache


class _ForgivingCache(FunctionCache):
    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # a damaged pickle can raise anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):  # it reads the index first
            super().save_overload(sig, data)


def dispatcher_for(function: Callable) -> Any:
    dispatcher: Any = njit(nogil=True)(function)
    with suppress(RuntimeError):  # neither the install folder nor the home can be written
        dispatcher._cache = _ForgivingCache(function)
    return dispatcher
