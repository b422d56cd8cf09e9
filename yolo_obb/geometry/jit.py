"""`@jit`: Numba's `njit`, cached on disk. Numba is imported at the first call, which `export` and `info` never make."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable)


class _LazyKernel:
    """A function that Numba compiles, or loads from its cache, at the first call."""

    uses_cache = True

    def __init__(self, function: Callable) -> None:
        self._function = function
        _kernels.append(self)

    @cached_property
    def dispatcher(self) -> Any:
        import numba.extending

        # This lets one kernel call another.
        numba.extending.typeof_impl.register(_LazyKernel, lambda kernel, _: numba.typeof(kernel.dispatcher))
        with suppress(RuntimeError):  # no folder for the cache can be written
            return numba.njit(self._function, nogil=True, cache=self.uses_cache)
        return numba.njit(self._function, nogil=True)

    def __call__(self, *arguments: Any) -> Any:
        """Run the kernel. If its cache is damaged, delete the cache and compile again.

        This process then works without a cache, and the next one fills it again.
        """
        try:
            return self.dispatcher(*arguments)
        except Exception as error:  # a damaged cache can raise any error, before the kernel has a signature
            is_kernel_error = self.dispatcher.signatures and not isinstance(error, OSError)
            if is_kernel_error or not (folder := self.dispatcher.stats.cache_path):
                raise
        for index in Path(folder).glob("*.nbi"):
            with suppress(OSError):
                index.unlink()
        _LazyKernel.uses_cache = False
        for kernel in _kernels:
            vars(kernel).pop("dispatcher", None)
        return self.dispatcher(*arguments)


_kernels: list[_LazyKernel] = []


def jit(function: Function) -> Function:
    """Mark a function to be compiled by Numba. It runs without the GIL."""
    return cast(Function, _LazyKernel(function))
