"""The package's public names, of which the rarer ones load at their first use."""

import ast
from pathlib import Path

import pytest

import runtime_core as rc
from runtime_core.ir import passes


@pytest.mark.parametrize("package", [rc, passes])
def test_type_checkers_see_each_public_name_where_it_comes_from(package):
    tree = ast.parse(Path(package.__file__).read_text(encoding="utf-8"))
    homes = {
        alias.asname or alias.name: node.module
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
    assert sorted(homes.keys() - {"_dynamo", "_names"}) == sorted(package.__all__)
    for module, names in package._LAZY.items():
        assert {homes.get(name, module) for name in names} == {module}


def test_a_lazy_name_is_listed_before_it_loads_and_then_works(run_python):
    run_python(
        """
        import sys
        import runtime_core as rc

        for package in (rc, rc.ir.passes):
            assert set(package.__all__) <= set(dir(package))
        assert [module for module in rc._LAZY if module in sys.modules] == []

        halves = rc.split([1.0, 2.0], ["cpu:0", "cpu:1"])
        total = rc.jit(lambda parts: rc.all_reduce(parts))
        assert [total(halves).numpy().tolist() for _ in range(2)] == [[3.0]] * 2
        assert total.stats.captures == 1

        assert rc.lang.f32.__name__ == "float32"

        from runtime_core import *
        assert all(globals()[name] is getattr(rc, name) for name in rc.__all__)
        """
    )


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="has no attribute 'jitt'"):
        _ = rc.jitt
