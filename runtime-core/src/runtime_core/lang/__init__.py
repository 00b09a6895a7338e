"""The names that kernels use, usually imported as `kl`. They are a library's."""

import sys
from typing import TYPE_CHECKING

import runtime_core_lang

if TYPE_CHECKING:
    from runtime_core_lang import *  # noqa: F403
else:
    sys.modules[__name__] = runtime_core_lang
