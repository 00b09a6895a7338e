"""Writes the figures of a run into the README and the manual.

A *block* is the part of a page between `<!-- figures: NAME -->` and the next
`<!-- end of figures -->`. Each run replaces the blocks whole and leaves the rest alone,
so the prose around them must hold no measured figure.
"""
