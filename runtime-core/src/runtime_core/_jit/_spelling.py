"""Which names code may put together, as in `getattr(kernels, f"scale_{kind}")`.

A module has too many names to guard them all, and a script's change all the time.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, TypeAlias

# A name, and the dict, module or class that has it.
_Name: TypeAlias = tuple[str, Any]


def _words(text: str) -> list[str]:
    """The same for `scale_2`, `Scale` and `SCALE`. `addOne` has two."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", text)
    return re.findall(r"[^\W\d_]+", parted.casefold())


class Spelling:
    """Finds the names whose every word is in one of the strings that the code has."""

    def __init__(self) -> None:
        # Most functions compute no names, so these wait for the first question.
        self._texts: list[str] = []
        self._names: list[_Name] = []
        self._words: set[str] = set()
        # Each name that is not spelt yet, by a word that it lacks.
        self._lacking: dict[str, list[_Name]] = defaultdict(list)

    def add_texts(self, texts: Iterable[str]) -> None:
        self._texts += texts

    def add_names(self, names: Iterable[object], place: object) -> None:
        self._names += (
            (name, place)
            for name in list(names)
            if type(name) is str and not name.endswith("__")
        )

    def take(self) -> list[_Name]:
        """The names that have become possible since the last call."""
        texts, self._texts = self._texts, []
        names, self._names = self._names, []
        # Docstrings and messages would supply every word.
        for word in {w for text in texts if " " not in text for w in _words(text)}:
            self._words.add(word)
            names += self._lacking.pop(word, ())
        found = []
        for name, place in sorted(names, key=lambda entry: entry[0]):
            words = _words(name)
            if lacking := [word for word in words if word not in self._words]:
                self._lacking[lacking[0]].append((name, place))
            elif words:
                found.append((name, place))
        return found
