"""Runs the rows and reports their figures. It knows nothing about any subject.

A *turn* is one run of one contender, in a process of its own. In a *round*, each
contender of a row has one turn. An *outcome* holds all the turns of one contender, and
a *result* all the outcomes of one row. A *line* is a result held against one target.
"""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
"""The root of the repository."""
