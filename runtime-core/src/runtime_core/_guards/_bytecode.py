"""Translating bytecode into *actions*, which are the same for each Python version.

An action is the name of a method of `Stack`, and its argument. An instruction that is
not listed here becomes "flush", which makes the whole stack escape. So a new version of
Python may cause more guards than are needed, but never fewer.
"""

from __future__ import annotations

import dis
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

# The instructions for each action. These actions get the instruction's own argument.
_ACTIONS = {
    "skip": "NOP RESUME PRECALL EXTENDED_ARG KW_NAMES NOT_TAKEN MAKE_CELL DELETE_FAST "
    "COPY_FREE_VARS JUMP_FORWARD JUMP_BACKWARD JUMP_BACKWARD_NO_INTERRUPT "
    "LIST_TO_TUPLE",
    "constant": "LOAD_CONST LOAD_SMALL_INT",
    "null": "PUSH_NULL",
    "unknown": "LOAD_CLOSURE LOAD_FAST_AND_CLEAR",
    "load_cell": "LOAD_DEREF",
    "store_cell": "STORE_DEREF",
    "load_name": "LOAD_NAME",
    "store_global": "STORE_GLOBAL",
    "store_attribute": "STORE_ATTR",
    "item": "BINARY_SUBSCR",
    "store_item": "STORE_SUBSCR",
    "import_module": "IMPORT_NAME",
    "import_from": "IMPORT_FROM",
    "discard": "POP_TOP POP_JUMP_IF_NONE POP_JUMP_IF_NOT_NONE POP_JUMP_FORWARD_IF_NONE "
    "POP_JUMP_FORWARD_IF_NOT_NONE POP_JUMP_BACKWARD_IF_NONE "
    "POP_JUMP_BACKWARD_IF_NOT_NONE",
    "branch": "POP_JUMP_IF_TRUE POP_JUMP_IF_FALSE POP_JUMP_FORWARD_IF_TRUE "
    "POP_JUMP_FORWARD_IF_FALSE POP_JUMP_BACKWARD_IF_TRUE POP_JUMP_BACKWARD_IF_FALSE",
    "truth": "TO_BOOL UNARY_NOT",
    "copy": "COPY",
    "swap": "SWAP",
    "identity": "IS_OP",
    "compare": "COMPARE_OP",
    "contains": "CONTAINS_OP",
    "unpack": "UNPACK_SEQUENCE",
    "give_back": "RETURN_VALUE",
    "match_class": "MATCH_CLASS",
}
# These actions push one value. Their argument is the number of values that they pop.
_CONSUMERS = {
    "build_tuple": "BUILD_TUPLE",
    "build_slice": "BUILD_SLICE",
    "build_text": "BUILD_STRING FORMAT_SIMPLE",
    "display": "BUILD_LIST BUILD_SET",
    "build_dict": "BUILD_MAP",
    "define": "MAKE_FUNCTION SET_FUNCTION_ATTRIBUTE",
    "call_unpacked": "CALL_FUNCTION_EX",
    "compute": "UNARY_POSITIVE UNARY_NEGATIVE UNARY_INVERT FORMAT_VALUE CONVERT_VALUE "
    "FORMAT_WITH_SPEC",
}
# These put values into a container that stays on the stack.
_INSERTS = ("LIST_APPEND", "SET_ADD", "SET_UPDATE", "MAP_ADD")
_EXTENDS = ("LIST_EXTEND", "DICT_MERGE", "DICT_UPDATE")
# Python may run these without telling a trace function.
_SILENT = {
    *("RESUME", "EXTENDED_ARG", "NOP", "NOT_TAKEN", "MAKE_CELL", "COPY_FREE_VARS"),
    *("END_FOR", "POP_ITER", "POP_TOP", "END_SEND", "RETURN_GENERATOR"),
}
# These pass an exception on without telling a trace function.
_RERAISES = ("RERAISE", "RAISE_VARARGS", "CLEANUP_THROW", "END_ASYNC_FOR")
_ENDS_BLOCK = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")
_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_BY_NAME = {name: act for act, names in _ACTIONS.items() for name in names.split()}
_POPPING = {name: act for act, names in _CONSUMERS.items() for name in names.split()}

Action = tuple[str, Any]


class Instruction(NamedTuple):
    """What one instruction does.

    Attributes:
        successors: The offsets at which the next traced instruction may be. None if
            it may jump to any handler.
        rest: For an `EXTENDED_ARG` prefix, the offsets of the instruction that it
            extends. The prefix has that one's actions, which must not run twice.
    """

    actions: tuple[Action, ...]
    successors: frozenset[int] | None
    rest: range = range(0)


class Block(NamedTuple):
    """A run of instructions without jumps, from the offset `start`."""

    start: int
    actions: list[Action]


class Listing:
    """The instructions of one code object.

    Attributes:
        instructions: By offset.
        assigned: The local variables that the code assigns.
        first: The offsets at which a new frame's first traced instruction may be.
        blocks: For each line number, the blocks that contain its instructions.
    """

    def __init__(self, code: CodeType) -> None:
        self._raw = raw = list(dis.get_instructions(code))
        self._places = {each.offset: i for i, each in enumerate(raw)}
        self.instructions: dict[int, Instruction] = {}
        resumes = [i for i, each in enumerate(raw) if each.opname == "RESUME"]
        self.first = frozenset(o for i in (0, *resumes) for o in self._reached_from(i))
        self.blocks: dict[int, list[Block]] = defaultdict(list)
        block, is_ended = Block(0, []), False
        for i, each in enumerate(raw):
            actions = tuple(_actions(raw, i))
            self.instructions[each.offset] = Instruction(actions, self._successors(i))
            if each.is_jump_target or is_ended:
                block = Block(each.offset, [])
            block.actions.extend(actions)
            if each.positions and each.positions.lineno:
                own = self.blocks[each.positions.lineno]
                own += [] if own and own[-1] is block else [block]
            is_ended = each.opcode in _JUMPS or each.opname in _ENDS_BLOCK
        # Python 3.11 reports the prefix of a long instruction, and not the instruction.
        for i, each in reversed(list(enumerate(raw))):
            if each.opname == "EXTENDED_ARG":
                main = self.instructions[raw[i + 1].offset]
                rest = range(each.offset + 1, main.rest.stop or raw[i + 1].offset + 1)
                self.instructions[each.offset] = main._replace(rest=rest)
        self.assigned = self.stored_from(0)

    def still_ahead(self, offset: int) -> int:
        """The start of the first block that may run once a frame is at `offset`."""
        loops = (each.argval for each in self._raw if "BACKWARD" in each.opname)
        starts = (block.start for line in self.blocks.values() for block in line)
        return min([max(start for start in (0, *starts) if start <= offset), *loops])

    def stored_from(self, start: int) -> set[str]:
        """The local variables that instructions from an offset on may assign."""
        return {
            argument
            for place, instruction in self.instructions.items()
            for action, argument in instruction.actions
            if place >= start and action in ("store_local", "store_cell")
        }

    def _successors(self, i: int) -> frozenset[int] | None:
        each = self._raw[i]
        if each.opname in _RERAISES:
            return None
        found = set(self._reached_from(i + 1))
        if each.opcode in _JUMPS:
            found.update(self._reached_from(self._places[each.argval]))
        return frozenset(found)

    def _reached_from(self, i: int) -> Iterator[int]:
        for each in self._raw[i : i + 64]:
            yield each.offset
            if each.opname not in _SILENT:
                return


listing_of = lru_cache(maxsize=1024)(Listing)


def _actions(raw: Sequence[dis.Instruction], i: int) -> Iterator[Action]:
    each = raw[i]
    name, value = each.opname, each.argval
    effect = dis.stack_effect(each.opcode, each.arg)
    if name in _BY_NAME:
        yield _BY_NAME[name], value
    elif name.startswith(("LOAD_FAST", "STORE_FAST")):
        # From Python 3.13, one instruction may do two of these.
        verbs = [word for word in name.split("_") if word in ("LOAD", "STORE")]
        variables = value if type(value) is tuple else (value,)
        is_reloaded = verbs == ["STORE", "LOAD"] and value[0] == value[1]
        load = "load_local_later" if is_reloaded else "load_local"
        for verb, variable in zip(verbs, variables, strict=True):
            yield (load if verb == "LOAD" else "store_local"), variable
    elif name == "LOAD_GLOBAL":
        # Where an empty slot is pushed too, put it first, as an attribute may be read
        # from the value next. `Stack.call` accepts the slot on either side.
        yield from [("null", None)] * (effect - 1)
        yield "load_global", value
    elif name in ("LOAD_ATTR", "LOAD_METHOD"):
        yield "attribute", value
        yield from [("null", None)] * effect
    elif name == "LOAD_SUPER_ATTR":
        yield from [("make_super", None), ("attribute", value)]
        yield from [("null", None)] * (effect + 2)
    elif name in ("CALL", "CALL_KW"):
        if name == "CALL_KW":
            yield "discard", None
        yield "call", value + 2
    elif name == "BINARY_OP":
        yield ("item" if each.argrepr == "[]" else "operate"), each.argrepr
    elif name in ("BINARY_SLICE", "STORE_SLICE"):
        yield "build_slice", 2
        yield ("item" if name == "BINARY_SLICE" else "store_item"), None
    elif name == "FORMAT_VALUE" and not each.arg:
        yield "build_text", 1
    elif name == "BUILD_CONST_KEY_MAP":
        yield "build_dict_of_keys", value
    elif name in _POPPING:
        yield _POPPING[name], 1 - effect
    elif name in _INSERTS:
        yield "insert", (-effect, each.arg)
    elif name in _EXTENDS:
        yield "extend", each.arg
    elif name == "LOAD_COMMON_CONSTANT":
        yield ("unknown" if callable(value) else "constant"), value
    elif each.argrepr == "INTRINSIC_LIST_TO_TUPLE":
        yield "skip", None
    elif name == "GET_ITER" and (depth := _unpacking_depth(raw[i + 1 : i + 32])) >= 0:
        yield "loop", depth
    else:
        yield from _rare_actions(name, value)
        yield "flush", None


def _rare_actions(name: str, value: Any) -> Iterator[Action]:
    """What an instruction reads or changes besides its operands."""
    if name in ("LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"):
        yield "load_cell", value
    elif name == "LOAD_FROM_DICT_OR_GLOBALS":
        yield "load_global", value
    elif name in ("DELETE_GLOBAL", "DELETE_DEREF"):
        yield "constant", None
        yield ("store_global" if name == "DELETE_GLOBAL" else "store_cell"), value
    elif name in ("DELETE_ATTR", "DELETE_SUBSCR"):
        yield "delete", value if name == "DELETE_ATTR" else None


def _unpacking_depth(following: Sequence[dis.Instruction]) -> int:
    """How often a `for` unpacks each item, or -1 if it stores into more than locals."""
    names = [each for each in following if each.opname != "EXTENDED_ARG"]
    if not names or names[0].opname != "FOR_ITER":
        return -1
    wanted, depth = 1, 0
    for each in names[1:]:
        if each.opname == "UNPACK_SEQUENCE":
            wanted, depth = wanted + each.argval - 1, depth + 1
        elif stores := each.opname.count("STORE_FAST"):
            wanted -= stores
        else:
            break
        if wanted <= 0:
            return depth
    return -1
