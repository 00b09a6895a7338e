"""A plugin for testing the suite: `broken?fault=NAME` has that one fault.

`lacks=CAPABILITY` declares that it does not have that one.
"""

import os
from dataclasses import replace

from broken_drivers import DRIVERS, Deferred
from broken_kernels import KERNELS, Miscompiling
from broken_runners import RUNNERS, with_runner

from runtime_core.backend import hookimpl

INTERFACE_VERSION = 1

# For each fault: the area that must catch it, and what makes its driver.
FAULTS = {
    **{name: (area, Miscompiling.of(rule)) for name, (area, rule) in KERNELS.items()},
    **{name: ("graphs", with_runner(runner)) for name, runner in RUNNERS.items()},
    **DRIVERS,
}


@hookimpl
def open_device(spec):
    name = dict(spec.options).get("fault")
    driver = FAULTS[name][1]() if name else Deferred()
    if lacking := dict(spec.options).get("lacks"):
        driver.capabilities = replace(driver.capabilities, **{lacking: False})
    return driver


@hookimpl
def conformance_known_failures():
    return dict.fromkeys(
        os.environ.get("BROKEN_KNOWN", "").split(), "it is on the list"
    )
