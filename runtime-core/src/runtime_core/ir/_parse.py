"""Reading the IR's text form back. `docs/reference/ir.md` gives the grammar."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from runtime_core._base._errors import (
    ArgumentError,
    CompileError,
    FormatError,
    Location,
)
from runtime_core._base._float_mode import keeping_subnormals
from runtime_core.dtypes import BY_NAME, FLOATS, convert
from runtime_core.ir._json import MAX_DEPTH, require_size
from runtime_core.ir._mma import mma_from_dict
from runtime_core.ir._nodes import Array, Kernel, Op, Param, Region, Value
from runtime_core.ir._verify import verify

_T = TypeVar("_T")

_NAME = r'"(?:[^"\\]|\\.)*"|[^\s"#%@(),.:<=>\[\]{}]+'
_REFERENCE = rf"[%@](?:{_NAME})(?:\.[0-9]+)?"
_WORD = r"[a-z][a-z0-9_]*"
_SPACE = r"(?:shared|local|constant)(?=\s*@)"
_LENGTH = r"[0-9]{1,18}"


@keeping_subnormals
def from_text(text: str | bytes, *, file: str | os.PathLike[str] = "<ir>") -> Kernel:
    """Read and verify what `to_text` writes, with any line ends and indentation.

    Args:
        file: Names the text in errors, and in the location of an op that has none.

    Raises:
        FormatError: The text is not a valid kernel. It names the line.
    """
    if not isinstance(text, str | bytes | bytearray):
        raise ArgumentError(
            f"from_text takes the IR's text, not a {type(text).__name__}",
            hint="read a file first: ir.from_text(path.read_bytes(), file=path)",
        )
    require_size(text, file := os.fspath(file))
    try:
        if not isinstance(text, str):
            text = text.decode(json.detect_encoding(text))
    except UnicodeError as error:
        raise FormatError(
            f"{file} is not Unicode text: {error}", hint="save it as UTF-8"
        ) from None
    parser = _Parser(text.removeprefix("\ufeff"), file)
    kernel = parser.kernel()
    try:
        verify(kernel)
    except CompileError as error:
        raise FormatError(
            f"the IR is invalid: {error.message}",
            at=error.location or parser.start,
            hint=error.hint,
        ) from None
    return kernel


class _Lines:
    """A place in the text. Blank lines and lines of comment are passed over."""

    def __init__(self, text: str, file: str) -> None:
        self._lines, self._file = re.split(r"\r\n?|\n", text), file
        self._number = self._column = 0
        self._line = ""
        self._advance()

    @property
    def location(self) -> Location:
        return Location(self._file, self._number, -1)

    @property
    def is_over(self) -> bool:
        return not self._line

    def accept(self, pattern: str) -> str | None:
        """The next token, if it matches."""
        match = re.compile(rf"\s*({pattern})").match(self._line, self._column)
        if match is None:
            return None
        self._column = match.end()
        return match[1]

    def expect(self, pattern: str, what: str) -> str:
        if (token := self.accept(pattern)) is None:
            raise self.unexpected(what)
        return token

    def sees(self, pattern: str) -> bool:
        return self.accept(f"(?={pattern})") is not None

    def json_value(self) -> Any:
        self.accept("")
        try:
            value, self._column = json.JSONDecoder().raw_decode(
                self._line, self._column
            )
        except (ValueError, RecursionError):
            raise self.unexpected("a number or a string, written as in JSON") from None
        return value

    def finish(self) -> Location:
        """Go to the next line. Gives the source line that this one's comment names."""
        comment, location = self.expect("#.*|$", "the end of the line"), self.location
        self._advance()
        file, _, line = comment[1:].strip().rpartition(":")
        if file.startswith('"'):
            with suppress(ValueError):
                file = json.loads(file)
        is_place = file and re.fullmatch(_LENGTH, line)
        return Location(file, int(line), -1) if is_place else location

    def unexpected(self, what: str) -> FormatError:
        rest = self._line[self._column :].strip()
        end = "the end of the " + ("text" if self.is_over else "line")
        return self.error(f"expected {what}, found {repr(rest[:40]) if rest else end}")

    def error(self, message: str) -> FormatError:
        return FormatError(message, at=self.location)

    def _advance(self) -> None:
        self._line, self._column = "", 0
        while not self._line and self._number < len(self._lines):
            line = self._lines[self._number].strip()
            self._line = "" if line.startswith("#") else line
            self._number += 1


class _Parser:
    def __init__(self, text: str, file: str) -> None:
        self._text = _Lines(text, file)
        self.start = self._text.location
        self._items: dict[str, Param] = {}

    def kernel(self) -> Kernel:
        text = self._text
        text.expect(r"kernel\b", "`kernel`, with which IR starts")
        name = self._unquoted(text.expect(_NAME, "the kernel's name"))
        params = self._bracketed("()", lambda: self._declaration("global"))
        text.expect("block", "`block`")
        block: Any = self._bracketed(
            "()", lambda: int(text.expect(_LENGTH, "a block size"))
        )
        flags = set(iter(lambda: text.accept(r"(?:checked|fast_math)\b"), None))
        text.expect("{", "`checked`, `fast_math` or `{`")
        text.finish()
        arrays: list[Any] = []
        while space := text.accept(_SPACE):
            arrays.append(self._declaration(space))
            text.finish()
        body = self._region((), 0)
        text.finish()
        if not text.is_over:
            raise text.unexpected("nothing after the kernel's `}`")
        options = "checked" in flags, "fast_math" in flags
        return Kernel(name, params, tuple(arrays), block, body, *options)

    def _region(self, args: tuple[Value, ...], depth: int) -> Region:
        """Read a region's lines and its closing `}`."""
        text = self._text
        if depth > MAX_DEPTH:
            raise text.error(f"regions nest more than {MAX_DEPTH} deep")
        ops: list[Op] = []
        yields: tuple[Value, ...] = ()
        while not text.sees(r"}|yield\b"):
            ops.append(self._op(depth))
        if text.accept("yield"):
            yields = self._separated(self._value)
            text.finish()
        text.expect("}", "`}`")
        return Region(args, tuple(ops), yields)

    def _op(self, depth: int) -> Op:
        text = self._text
        if text.sees(_SPACE):
            raise text.error("arrays are declared before the kernel's first op")
        if text.sees(r"else\b"):
            raise text.error("`} else {` is one line, and ends the region of an `if`")
        results = self._separated(self._definition) if text.sees("%") else ()
        if results:
            text.expect("=", "`=`")
        code = text.expect(_WORD, "an op" if results else "an op or `}`")
        array: Any = self._use() if text.sees("@") else None
        attribute = self._attribute(code, results) if text.accept("<") else None
        operands = self._separated(self._value) if text.sees("%") else ()
        args = self._bracketed("()", self._definition) if text.accept("with") else ()
        has_regions = text.expect("{", "`{`") if args else text.accept("{")
        location, regions = text.finish(), []
        if has_regions:
            regions.append(self._region(args, depth + 1))
            if code == "if":
                regions.append(self._otherwise(depth + 1))
            text.finish()
        return Op(code, operands, results, location, array, attribute, tuple(regions))

    def _otherwise(self, depth: int) -> Region:
        if not self._text.accept(r"else\s*{"):
            return Region((), (), ())
        self._text.finish()
        return self._region((), depth)

    def _attribute(self, code: str, results: tuple[Value, ...]) -> Any:
        text = self._text
        value = text.json_value()
        text.expect(">", "`>`")
        if code == "mma":
            try:
                return mma_from_dict(value)
            except (KeyError, TypeError, ValueError, OverflowError) as error:
                raise text.error(f"invalid matrix instruction: {error!r}") from None
        if isinstance(value, list | dict):
            raise text.error("an attribute is a number or a string")
        is_float = code == "const" and results and results[0].dtype in FLOATS
        if is_float and type(value) in (int, float):
            return convert(value, results[0].dtype)  # rounds 0.1 to that type
        return value

    def _declaration(self, space: Any) -> Param:
        text = self._text
        reference = text.expect(_REFERENCE, "a %value or an @array")
        if reference in self._items:
            raise text.error(f"{reference} is defined twice")
        written = re.findall(_NAME, reference)[0]
        name = "" if written.isdecimal() else self._unquoted(written)
        text.expect(":", "`:` and a dtype")
        if (dtype := text.expect(_WORD, "a dtype")) not in BY_NAME:
            raise text.error(
                f"{dtype} is not a dtype; use one of {', '.join(sorted(BY_NAME))}"
            )
        item: Param = Value(BY_NAME[dtype], name)
        if reference.startswith("@"):
            length = (r"\?", "`?`") if space == "global" else (_LENGTH, "a length")
            axes = self._bracketed("[]", lambda: text.expect(*length))
            shape = () if space == "global" else tuple(map(int, axes))
            digits = "0x"
            if text.accept("="):
                digits = text.expect("0x(?:[0-9a-fA-F]{2})+", "hexadecimal bytes")
            data = bytes.fromhex(digits[2:])
            item = Array(name, item.dtype, len(axes), space, shape, data)
        self._items[reference] = item
        return item

    def _definition(self) -> Any:
        self._text.expect("(?=%)", "a %value")
        return self._declaration(None)

    def _use(self) -> Param:
        reference = self._text.expect(_REFERENCE, "a name after `%` or `@`")
        if reference not in self._items:
            raise self._text.error(f"{reference} is not defined")
        return self._items[reference]

    def _value(self) -> Any:
        self._text.expect("(?=%)", "a %value")
        return self._use()

    def _unquoted(self, name: str) -> str:
        try:
            return str(json.loads(name)) if name.startswith('"') else name
        except ValueError:
            raise self._text.error(f"{name} is not a string as in JSON") from None

    def _separated(self, item: Callable[[], _T]) -> tuple[_T, ...]:
        items = [item()]
        while self._text.accept(","):
            items.append(item())
        return tuple(items)

    def _bracketed(self, brackets: str, item: Callable[[], _T]) -> tuple[_T, ...]:
        opening, closing = map(re.escape, brackets)
        self._text.expect(opening, f"`{brackets[0]}`")
        items = () if self._text.sees(closing) else self._separated(item)
        self._text.expect(closing, f"`,` or `{brackets[1]}`")
        return items
