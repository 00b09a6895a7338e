"""Computing with subnormal floats, even if another library has switched them off.

Loading code that was built with `-ffast-math` can make a thread flush them to zero.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

_P = ParamSpec("_P")
_T = TypeVar("_T")

# Half of this number is subnormal, so it comes out as 0 on a thread that flushes.
_LEAST_NORMAL = 2.0**-1022
# The C library's FE_DFL_ENV, and a size that is large enough for its fenv_t.
_DEFAULT_ENVIRONMENT, _ENVIRONMENT_NBYTES = -1, 256


def keeping_subnormals(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Decorate a function to run in IEEE's default mode, then restore the thread's."""

    @wraps(function, assigned=("__name__", "__qualname__", "__doc__", "__module__"))
    def kept(*args: Any, **kwargs: Any) -> _T:
        if _LEAST_NORMAL * 0.5:
            return function(*args, **kwargs)
        import ctypes

        libc, own = ctypes.CDLL(None), ctypes.create_string_buffer(_ENVIRONMENT_NBYTES)
        libc.fegetenv(own)
        try:
            libc.fesetenv(ctypes.c_void_p(_DEFAULT_ENVIRONMENT))
            return function(*args, **kwargs)
        finally:
            libc.fesetenv(own)

    return kept
