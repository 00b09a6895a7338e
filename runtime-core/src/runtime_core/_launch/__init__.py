"""From a call such as `kernel[grid, block](x, 2.0)` to a launch command.

A *site* stands for a kernel's launches with one block. Its *general path* makes a
*binding*, which gives each parameter an argument and a *rule*. The rules' *traits*
choose a compiled *version*. The same rules then write a *fast path*, a flat function
that takes the next call of that kind. The *extent* is the grid, or the shape of `over`.
"""
