"""Loads, stores, atomics and fault records."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from runtime_core import ir
from runtime_core_hcq.cpu.codegen import _arithmetic
from runtime_core_hcq.cpu.codegen._function import Ref, i32, i64
from runtime_core_hcq.cpu.codegen._lanes import (
    BOOL,
    Lanes,
    Mask,
    VectorFunction,
    register_type,
)


@dataclass(frozen=True)
class Memory:
    """Where an array lies. A local array interleaves its lanes, element by element."""

    array: ir.Array
    start: Ref
    shape: Sequence[Ref]


class Access:
    """One access to an array by the active lanes, all of which are in range."""

    def __init__(
        self,
        f: VectorFunction,
        memory: Memory,
        dtype: ir.DType,
        indices: Sequence[Lanes],
        mask: Mask,
    ) -> None:
        self._f, self._memory, self._indices, self._mask = f, memory, indices, mask
        self._dtype = dtype
        self._element = "i8" if dtype == BOOL else register_type(dtype)
        # Offsets count the smaller of the array's element and the view's.
        self._align = min(dtype.itemsize, memory.array.dtype.itemsize)
        self._unit = f"i{8 * self._align}"
        self._is_local = memory.array.space == "local"
        self._is_uniform = all(index.is_uniform for index in indices)

    def load(self) -> Lanes:
        f = self._f
        if self._is_uniform and not self._is_local:
            loaded = f.load(self._element, self._first_address(), self._align)
        else:
            vector_type = f.vector_type(self._element)
            result = f.variable(vector_type)
            self._each_way(lambda at: f.store(self._load(at, vector_type), result))
            loaded = f.load(vector_type, result)
        if self._dtype == BOOL:
            loaded = f.compare("icmp ne", loaded, 0)
        return Lanes.of(loaded, self._dtype)

    def store(self, value: Lanes) -> None:
        f = self._f
        to_one_place = self._is_uniform and not self._is_local
        data = f.compact(value) if to_one_place else f.vector(value)
        data = f.convert("zext", data, self._element)
        if to_one_place:
            data = f.lane(data, f.first_lane(f.bits(self._mask)))
            f.store(data, self._first_address(), self._align)
        else:
            self._each_way(lambda at: self._store(data, at))

    def atomic(self, code: str, values: Sequence[Lanes]) -> Lanes:
        """Apply an atomic lane by lane."""
        f = self._f
        addresses = self._first_address() if self._is_uniform else self._addresses()
        operands = [f.compact(value) for value in values]
        is_shared = self._memory.array.space == "shared"
        update = self._in_place if is_shared else self._locked

        def apply(lane: Ref) -> Ref:
            own = [f.lane(operand, lane) for operand in operands]
            return update(code, f.lane(addresses, lane), own)

        return f.each_lane(self._mask, self._dtype, apply)

    def pointer(self) -> Ref:
        """The address as an integer: a scalar if it is uniform."""
        at = self._first_address() if self._is_uniform else self._addresses()
        return self._f.convert("ptrtoint", at, "i64")

    def _in_place(self, code: str, address: Ref, values: Sequence[Ref]) -> Ref:
        """One thread runs a whole group, so shared memory needs no lock."""
        f, new = self._f, values[-1]
        old = f.load(self._element, address)
        if code == "atomic_cas":
            same = f.compare("icmp eq", self._as_bits(old), self._as_bits(values[0]))
            new = f.select(same, new, old)
        elif code != "atomic_exchange":
            new = _arithmetic.apply(
                f, code.removeprefix("atomic_"), self._dtype, [old, new]
            )
        f.store(new, address)
        return old

    def _locked(self, code: str, address: Ref, values: Sequence[Ref]) -> Ref:
        f = self._f
        if code == "atomic_cas":
            old = _compare_and_swap(f, address, *map(self._as_bits, values))
            return f.convert("bitcast", old, self._element)
        unsigned = "" if self._dtype in ir.SIGNED else "u"
        opcode = {
            "atomic_add": "fadd" if self._dtype in ir.FLOATS else "add",
            "atomic_min": f"{unsigned}min",
            "atomic_max": f"{unsigned}max",
            "atomic_exchange": "xchg",
        }[code]
        instruction = f"atomicrmw {opcode} {address}, {values[0]} monotonic"
        return f.let(self._element, instruction)

    def _as_bits(self, value: Ref) -> Ref:
        return self._f.convert("bitcast", value, f"i{8 * self._dtype.itemsize}")

    def _each_way(self, access: Callable[[Ref], None]) -> None:
        """Access through one address if the lanes are adjacent, else through many."""
        f = self._f
        if self._is_local:
            access(self._first_address() if self._is_uniform else self._addresses())
            return
        *outer, last = self._indices
        line = last.line
        # A narrow unsigned line can wrap from an inactive lane to valid indices.
        wraps = last.dtype not in ir.SIGNED and last.dtype.itemsize < 8
        if (
            not line
            or line.stride != 1
            or wraps
            or not all(i.is_uniform for i in outer)
        ):
            access(self._addresses())
        elif line.valid is None:
            access(self._first_address())
        else:
            adjacent, scattered, done = f.label(), f.label(), f.label()
            f.branch(line.valid, adjacent, scattered, likely=True)
            f.place(adjacent)
            access(self._first_address())
            f.jump(done)
            f.place(scattered)
            access(self._addresses())
            f.fall_into(done)

    def _load(self, at: Ref, vector_type: str) -> Ref:
        f, align = self._f, self._align
        if not at.is_vector and (self._mask is None or self._is_local):
            return f.load(vector_type, at, align)
        return f.call(
            vector_type,
            "masked.gather" if at.is_vector else "masked.load",
            [vector_type, at.type],
            Ref(f"{at.type} align {align}", at.text),
            f.full(self._mask),
            Ref(vector_type, "zeroinitializer"),
        )

    def _store(self, data: Ref, at: Ref) -> None:
        f, align, mask = self._f, self._align, self._mask
        if at.is_vector or (mask and not self._is_local):
            name = "masked.scatter" if at.is_vector else "masked.store"
            pointer = Ref(f"{at.type} align {align}", at.text)
            f.call("void", name, [data.type, at.type], data, pointer, f.full(mask))
            return
        if mask:
            # Unlike a masked store, this lets LLVM keep a local array in registers.
            data = f.select(mask, data, f.load(data.type, at, align))
        f.store(data, at, align)

    def _first_address(self) -> Ref:
        """The address for lane 0, when every index is a line."""
        f = self._f
        offset = self._offset([index.scalar for index in self._indices], "i64")
        if self._is_local:
            offset = f.binary("mul", offset, f.width)
        return f.offset(self._unit, self._memory.start, offset)

    def _addresses(self) -> Ref:
        """Each lane's address. A gather with 32-bit offsets has twice the lanes."""
        f, indices, start = self._f, self._indices, self._memory.start
        *outer, last = indices
        if self._memory.array.space != "global":
            offsets = self._offset([f.vector(index) for index in indices], "i32")
            if self._is_local:
                offsets = f.binary(
                    "add", f.binary("mul", offsets, f.width), f.ramp("i32")
                )
        elif all(index.is_uniform for index in outer):
            row = self._offset([*(index.scalar for index in outer), i64(0)], "i64")
            offsets = f.resize(f.vector(last), "i64", signed=last.dtype in ir.SIGNED)
            return f.offset(self._element, f.offset(self._unit, start, row), offsets)
        else:
            offsets = self._offset([f.vector(index) for index in indices], "i64")
        return f.offset(self._unit, start, offsets)

    def _offset(self, indices: Sequence[Ref], element: str) -> Ref:
        f, array, total = self._f, self._memory.array, None
        for axis, ref in enumerate(indices):
            ref = f.resize(ref, element, signed=self._indices[axis].dtype in ir.SIGNED)
            length = self._memory.shape[axis]
            if axis == array.rank - 1 and self._dtype != array.dtype:
                ref = f.binary("mul", ref, self._dtype.itemsize // self._align)
                length = f.binary("mul", length, array.dtype.itemsize // self._align)
            if total:
                length = f.resize(length, element, signed=True)
                length = f.splat(length) if ref.is_vector else length
                ref = f.binary("add", f.binary("mul", total, length), ref)
            total = ref
        return total or i64(0)


def _compare_and_swap(f: VectorFunction, address: Ref, expected: Ref, new: Ref) -> Ref:
    instruction = f"cmpxchg {address}, {expected}, {new} monotonic monotonic"
    pair = f.let(f"{{{new.type}, i1}}", instruction)
    return f.let(new.type, f"extractvalue {pair}, 0")


def record_fault(
    f: VectorFunction, record: Memory, site: int, details: Sequence[Lanes], mask: Mask
) -> None:
    """Describe the first active lane's fault, unless the record is taken."""
    before = _compare_and_swap(f, record.start, i64(0), i64(site))
    with f.when(f.compare("icmp eq", before, 0)):
        lane = f.first_lane(f.bits(mask))
        for word, detail in enumerate(details, 2):
            value = f.lane(f.compact(detail), lane)
            f.store(value, f.offset("i64", record.start, i32(word)))
