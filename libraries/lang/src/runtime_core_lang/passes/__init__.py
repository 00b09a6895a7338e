"""The passes that finish a kernel's IR, once the whole function has been translated.

- `_updates` makes each update, such as `a[i] += v`, atomic, unless `_ownership` shows
  that every thread has an element of its own. For that proof, `_facts` collects the
  conditions around each access, `_digits` splits an index into a weighted sum, and
  `_families` groups similar accesses.
- `_races` refuses a store by which threads always overwrite each other's values.
- `_wraps` adds a fault for an index whose arithmetic has overflowed.

They emit ordinary ops, so a backend needs to know nothing of them.
"""
