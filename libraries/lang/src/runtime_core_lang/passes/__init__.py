"""What a kernel gets after its translation, once all of it can be seen.

`_updates` makes `a[i] += v` atomic unless `_ownership` shows that each thread has its
own element. That works on the sums of `_digits`, `_families` and `_facts`.
`_races` refuses stores that always race, and `_wraps` faults at an index that has
overflowed. The result is plain IR, so no backend knows of any of this.
"""
