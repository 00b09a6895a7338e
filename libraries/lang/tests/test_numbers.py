from pathlib import Path

import numpy as np

import runtime_core as rc

SEMANTICS = Path(__file__).parents[3] / "docs/reference/semantics.md"


def test_promotion_follows_the_published_table(dev):
    rows = [
        line.replace("*", "").replace("|", " ").split()
        for line in SEMANTICS.read_text(encoding="utf-8").splitlines()
        if line.startswith("| **")
    ]
    names = [row[0] for row in rows]
    assert len(names) == 14

    def named(name):
        return "kl." + {"bool": "bool_", "fp8": "f8e5m2"}.get(name, name)

    lines = [
        f"    assert min({named(a)}(n), {named(b)}(n)).dtype == {named(result)}"
        for a, *results in rows
        for b, result in zip(names, results, strict=True)
    ]
    out = dev.zeros(1, np.int32)
    text = "\n".join(["def k(out, n):", *lines, "    out[0] = n"])
    rc.kernel_from_source(text)[1, 1](out, 1)
    assert out.numpy()[0] == 1
