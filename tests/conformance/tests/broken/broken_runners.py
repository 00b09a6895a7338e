"""Graph runners that get one thing wrong."""

from dataclasses import replace

from broken_drivers import Deferred

from runtime_core.backend import (
    CopyNode,
    LaunchNode,
    Operand,
    SequentialRunner,
    Slot,
    View,
)

RUNNERS = {}


def with_runner(runner):
    return type(runner.__name__, (Deferred,), {"graph_runner": runner})


def faulty(runner):
    RUNNERS[runner.__name__] = runner
    return runner


def _value(item, table):
    return table[item.position] if type(item) is Slot else item


class _Stale(SequentialRunner):
    """Keeps some values of its first replay."""

    first = None

    def replay(self, table, /):
        self.first = self.first or table
        for node in self.batch.nodes:
            self.frozen(node).run(table)

    def keep(self, item):
        return _value(item, self.first)

    def frozen(self, node):
        if not isinstance(node, LaunchNode):
            return node
        return replace(node, args=tuple(map(self.frozen_argument, node.args)))


@faulty
class StaleScalar(_Stale):
    def frozen_argument(self, arg):
        return self.keep(arg)


@faulty
class StaleBuffer(_Stale):
    def frozen_argument(self, arg):
        return arg._replace(base=self.keep(arg.base)) if type(arg) is Operand else arg


@faulty
class StaleOffset(_Stale):
    def frozen_argument(self, arg):
        return arg._replace(shift=self.keep(arg.shift)) if type(arg) is Operand else arg


@faulty
class StaleShape(_Stale):
    def frozen_argument(self, arg):
        if type(arg) is not Operand:
            return arg
        return arg._replace(shape=tuple(map(self.keep, arg.shape)))


@faulty
class StaleGrid(_Stale):
    def frozen(self, node):
        if not isinstance(node, LaunchNode):
            return node
        return replace(node, grid=tuple(map(self.keep, node.grid)))


@faulty
class StaleCopy(_Stale):
    def frozen(self, node):
        if not isinstance(node, CopyNode):
            return node
        dst, src = (
            o._replace(nbytes=self.keep(o.nbytes)) for o in (node.dst, node.src)
        )
        return replace(node, dst=dst, src=src)


@faulty
class EmptyGridsRunOneGroup(SequentialRunner):
    def replay(self, table, /):
        for node in self.batch.nodes:
            if isinstance(node, LaunchNode):
                node = replace(
                    node, grid=tuple(_value(n, table) or 1 for n in node.grid)
                )
            node.run(table)


class _Late(SequentialRunner):
    """Queues a replay as one piece of work, which reads its table when it starts."""

    def replay(self, table, /):
        nodes, driver = self.batch.nodes, self.batch.nodes[0].driver
        fetch = self.keep(table)

        def run():
            later, driver.queue = driver.queue, []
            if (own := fetch()) is not None:
                for node in nodes:
                    node.run(own)
            driver.flush()
            driver.queue = later

        driver.defer(run)


@faulty
class OneTableForAllReplays(_Late):
    def keep(self, table):
        self.table = table
        return lambda: self.table


@faulty
class TeardownCancelsReplays(_Late):
    def __init__(self, batch):
        super().__init__(batch)
        self.alive = [True]

    def __del__(self):
        self.alive.clear()

    def keep(self, table):
        alive = self.alive
        return lambda: table if alive else None


def _overlap(a: View, b: View):
    is_apart = a.offset >= b.offset + b.nbytes or b.offset >= a.offset + a.nbytes
    return a.handle is b.handle and not is_apart


class _Reordering(SequentialRunner):
    """Finds all hazards except one kind, and runs later nodes first where it can."""

    def replay(self, table, /):
        waiting = [(node, self.uses(node, table)) for node in self.batch.nodes]
        while waiting:
            ready = max(
                i
                for i, (_, uses) in enumerate(waiting)
                if not any(self.conflict(earlier, uses) for _, earlier in waiting[:i])
            )
            waiting.pop(ready)[0].run(table)

    def uses(self, node, table):
        if isinstance(node, LaunchNode):
            # Leave the fault record out, as it would order every pair of kernels.
            reads, writes = (
                [node.args[i] for i in positions if i != node.program.record]
                for positions in node.program.access
            )
        else:
            reads, writes = [node.src] if isinstance(node, CopyNode) else [], [node.dst]
        pairs = [("read", reads), ("write", writes)]
        return [(way, item.resolve(table)) for way, items in pairs for item in items]

    def conflict(self, earlier, later):
        return any(
            (first, second) not in (("read", "read"), self.missed) and _overlap(a, b)
            for first, a in earlier
            for second, b in later
        )


@faulty
class MissesReadAfterWrite(_Reordering):
    missed = "write", "read"


@faulty
class MissesWriteAfterRead(_Reordering):
    missed = "read", "write"


@faulty
class MissesWriteAfterWrite(_Reordering):
    missed = "write", "write"
