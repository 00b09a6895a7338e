"""How fast the compiled kernels run on `cpu`.

`gpu_style/` has eight more programs, which are written as for a GPU and not tuned.
"""
