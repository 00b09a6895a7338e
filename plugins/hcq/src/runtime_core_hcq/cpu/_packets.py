"""The timeline and the compute queue of the native command processor."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Sequence
from typing import Any

from runtime_core import ir
from runtime_core.backend import Argument, Operand, Program, Slot, View
from runtime_core_hcq._queue import ComputeQueue, Submit, Timeline
from runtime_core_hcq.cpu import _processor

_WORD_MASK = 2**64 - 1
_WORD_NBYTES = 8


def _format(dtype: ir.DType) -> str:
    """How a scalar fills its word. Small floats travel as float32."""
    if dtype not in ir.FLOATS:
        return "i"
    return "d" if dtype.itemsize == 8 else "f"


def _word(value: Any, dtype: ir.DType) -> int:
    if dtype not in ir.FLOATS:
        return int(value) & _WORD_MASK
    return int.from_bytes(array(_format(dtype), [value]).tobytes(), "little")


class CpuTimeline(Timeline):
    """The timeline of one native queue."""

    def __init__(self) -> None:
        self.queue = _processor.Queue()

    def promised(self) -> int:
        return self.queue.submitted()

    def value(self) -> int:
        return self.queue.timeline()

    def wait(self, value: int, timeout_s: float | None = None) -> bool:
        return self.queue.wait(value, -1 if timeout_s is None else timeout_s)


class CpuProgram(Program):
    """Loaded code. A launch submits one packet in which every field is a slot."""

    def __init__(
        self, queue: _processor.Queue, record: int, params: Sequence[ir.Param]
    ) -> None:
        self.record = record
        self.params = params
        formats, count = "iii", 3
        for param in params:
            if isinstance(param, ir.Array):
                formats, count = formats + chr(param.rank), count + 1 + param.rank
            else:
                formats, count = formats + _format(param.dtype), count + 1
        packets = PacketQueue(queue, formats)
        packets.packet(_processor.OP_EXEC, [record, *map(Slot, range(count))])
        self._submit = packets.stream().submit

    def launch(self, grid: ir.Dim3, args: tuple[Argument, ...], /) -> None:
        self._submit(grid, args)


class PacketQueue(ComputeQueue):
    """Encodes packets. A kernel's arguments lie inside its packet."""

    def __init__(self, queue: _processor.Queue, formats: str) -> None:
        self._queue = queue
        self._formats = formats
        self._words = array("Q")
        self._patches = array("Q")
        self._stream: _processor.Stream | None = None

    @staticmethod
    def for_table(
        queue: _processor.Queue, slots: Sequence[ir.DType | None]
    ) -> PacketQueue:
        """An encoder for tables of views and scalars."""
        formats = ("\0" if dtype is None else _format(dtype) for dtype in slots)
        return PacketQueue(queue, "".join(formats))

    def exec(
        self,
        program: Program,
        grid: Sequence[int | Slot],
        args: Sequence[Operand | Slot | bool | int | float],
    ) -> None:
        assert isinstance(program, CpuProgram)
        fields: list[int | Slot | Operand] = [program.record, *grid]
        for param, arg in zip(program.params, args, strict=True):
            if isinstance(arg, Operand):
                fields += (arg, *arg.shape)
            else:
                fields.append(arg if isinstance(arg, Slot) else _word(arg, param.dtype))
        self.packet(_processor.OP_EXEC, fields)

    def copy(self, dst: Operand, src: Operand) -> None:
        self.packet(_processor.OP_COPY, [dst, src, dst.nbytes])

    def fill(self, dst: Operand, pattern: bytes) -> None:
        word = int.from_bytes(pattern * (_WORD_NBYTES // len(pattern)), "little")
        self.packet(_processor.OP_FILL, [dst, dst.nbytes, word])

    def timestamp(self) -> Callable[[], float]:
        self.packet(_processor.OP_TIMESTAMP, [0])
        offset = (len(self._words) - 1) * _WORD_NBYTES

        def read() -> float:
            word = _processor.memory(self.stream().address() + offset, _WORD_NBYTES)
            return int.from_bytes(word, "little") / 1e9

        return read

    def upload(self, dst: View, data: memoryview) -> None:
        """Copy from bytes that the packet itself carries."""
        self.packet(_processor.OP_UPLOAD, [dst.handle + dst.offset, dst.nbytes], data)

    def finish(self) -> Submit:
        return self.stream().submit

    def packet(
        self,
        opcode: int,
        fields: Sequence[int | Slot | Operand],
        payload: bytes | memoryview = b"",
    ) -> None:
        """Append a packet. An operand stands for its address."""
        words, header = self._words, len(self._words)
        words.append(0)
        for field in fields:
            if type(field) is int:
                words.append(field)
            elif isinstance(field, Operand):
                self._address(field)
            else:
                self._patched(field, 0)
        if payload:
            words.frombytes(bytes(payload) + bytes(-len(payload) % _WORD_NBYTES))
        words[header] = opcode | (len(words) - header) << 8

    def stream(self) -> _processor.Stream:
        """The packets as the processor takes them. No more may be added."""
        if self._stream is None:
            self._stream = _processor.Stream(
                self._queue,
                self._words.tobytes(),
                self._patches.tobytes(),
                self._formats.encode(),
            )
        return self._stream

    def _address(self, operand: Operand) -> None:
        base, fixed, shift = operand.base, operand.offset, operand.shift
        slots = [part for part in (base, shift) if isinstance(part, Slot)]
        if isinstance(base, View):
            fixed += base.handle + base.offset
        if isinstance(shift, int):
            fixed += shift
        if not slots:
            self._words.append(fixed)
            return
        self._patched(slots[0], fixed)
        for slot in slots[1:]:
            self._patches.extend((len(self._words) - 1, slot.position, 0, True))

    def _patched(self, slot: Any, addend: int) -> None:
        patch = (len(self._words), slot.position, addend & _WORD_MASK, False)
        self._patches.extend(patch)
        self._words.append(0)
