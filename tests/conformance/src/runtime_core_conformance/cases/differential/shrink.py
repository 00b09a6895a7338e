"""Reduces a failing program to a small one that still fails."""

import ast
import time

_BUDGET_S = 40
_FIELDS = ("body", "orelse")


def _without_statements(tree):
    """Remove each statement in turn, or replace it by its body, and yield.

    The caller sends True to keep the change. Otherwise it is undone.
    """
    for node in ast.walk(tree):
        for body in (getattr(node, field, None) for field in _FIELDS):
            for i in reversed(range(len(body) if isinstance(body, list) else 0)):
                before, old = list(body), body[i]
                # Replacing a function by its body would give an invalid program.
                fields = () if isinstance(old, ast.FunctionDef) else _FIELDS
                for new in [[], *filter(None, (getattr(old, f, 0) for f in fields))]:
                    body[i : i + 1] = new
                    if (yield):
                        break
                    body[:] = before


def _with_smaller_expressions(tree):
    for node in ast.walk(tree):
        for field, value in ast.iter_fields(node):
            items = value if isinstance(value, list) else [value]
            for i, old in enumerate(items):
                is_value = isinstance(old, ast.expr) and field not in (
                    "func",
                    "targets",
                )
                for new in _simpler(old) if is_value else ():
                    items[i] = new
                    setattr(node, field, value if items is value else new)
                    if (yield):
                        break
                    items[i] = old
                    setattr(node, field, value)


def _simpler(node):
    if isinstance(node, ast.Name | ast.Constant | ast.Attribute | ast.Tuple):
        return []
    parts = node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node)
    return [ast.Constant(1), *(part for part in parts if isinstance(part, ast.expr))]


def shrink(text, fails, *, expressions=True):
    """Reduce the Python program `text` for as long as `fails(text)` stays true.

    `fails` must give False for a program that has become invalid.
    """
    tree, deadline = ast.parse(text), time.monotonic() + _BUDGET_S
    has_shrunk = True
    while has_shrunk:
        has_shrunk = False
        for way in (_without_statements, _with_smaller_expressions)[: 1 + expressions]:
            changes, keep = way(tree), None
            while time.monotonic() < deadline:
                try:
                    changes.send(keep)
                except StopIteration:
                    break
                if keep := fails(candidate := ast.unparse(tree) + "\n"):
                    text, has_shrunk = candidate, True
    return text
