"""Eight everyday GPU programs on `cpu`, against the same programs on PoCL.

A *program* is a list of launches, with the arrays that they work on.
"""
