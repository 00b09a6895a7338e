"""Finds facts about a kernel. Nothing here changes a kernel or writes LLVM text.

- The *packing* says which thread each lane of each subgroup runs.
- A value's *stride* is the constant by which it grows from one lane to the next. With a
  stride of 0 it is *uniform*. A value that has a stride is a *line*, and needs only the
  scalar of lane 0 instead of a vector.
- A *phase* is the code between two barriers.
- A *check* is a branch that reports a fault, such as an index that is out of bounds.
"""
