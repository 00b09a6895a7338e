"""How kernels access arrays, print, and call C functions."""
