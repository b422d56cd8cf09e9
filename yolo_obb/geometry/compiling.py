"""Numba, with its cache wherever one can be kept."""

from collections.abc import Callable
from typing import TypeVar

from numba import njit

Function = TypeVar("Function", bound=Callable)


def compiled(function: Function) -> Function:
    try:
        return njit(cache=True, nogil=True)(function)
    except RuntimeError:  # neither the install folder nor the home can be written
        return njit(nogil=True)(function)
