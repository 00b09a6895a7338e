"""A cached property that takes no lock.

In Python 3.11, `functools.cached_property` shares one lock between all instances. A
child that is forked while another thread holds that lock would wait for ever.
"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property
else:

    class cached_property:
        """Like `functools.cached_property`, but without its lock."""

        def __init__(self, function):
            self._function, self.__doc__ = function, function.__doc__

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            value = self._function(instance)
            return vars(instance).setdefault(self._function.__name__, value)


__all__ = ["cached_property"]
