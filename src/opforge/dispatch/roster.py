"""Which of an op's kernels a new one replaces, found without a look at all the others."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator

from opforge.defs.op_def import OpDef
from opforge.dispatch.kernel import Kernel
from opforge.errors import check_replaceable
from opforge.support.forks import new_lock

_lock = new_lock()


class Roster:
    def __init__(self, op_def: OpDef) -> None:
        self.op_def = op_def
        self._kernels: dict[Kernel, None] = {}
        self._by_options: defaultdict[Hashable, list[Kernel]] = defaultdict(list)
        self._namesakes: defaultdict[Hashable, dict[int, list[Kernel]]] = defaultdict(dict)
        """Under each of their `_topics`, the kernels by the identity of their code."""

    def kernels(self) -> tuple[Kernel, ...]:
        with _lock:
            return tuple(self._kernels)

    def add(self, new: Kernel, replace: bool) -> None:
        with _lock:
            alike = self._by_options[new.options.key(self.op_def)]
            replaced = [old for old in alike if self._repeats(old, new, replace)]
            replaced += [old for old in self._redefined(new) if old not in alike]
            for old in replaced:
                self._remove(old)
            self._kernels[new] = None
            alike.append(new)
            for topic in self._topics(new):
                self._namesakes[topic].setdefault(id(new.code), []).append(new)

    def _remove(self, old: Kernel) -> None:
        del self._kernels[old]
        self._by_options[old.options.key(self.op_def)].remove(old)
        for topic in self._topics(old):
            by_code = self._namesakes[topic]
            by_code[id(old.code)].remove(old)
            if not by_code[id(old.code)]:
                del by_code[id(old.code)]

    def _repeats(self, old: Kernel, new: Kernel, replace: bool) -> bool:
        """Whether `new` is a new definition of `old`, and not a second kernel beside it."""
        options = new.options
        what = f"a {options.device or options.library} kernel for {options.describe(self.op_def)}"
        check_replaceable(what, old.origin, new.origin, replace)
        return replace or old.name == new.name or not _is_same_run(old, new)

    def _redefined(self, new: Kernel) -> set[Kernel]:
        """An edited cell may widen a kernel, whose old self would then outrank it."""
        if new.name in ("_", "<lambda>"):
            return set()
        constraints = new.options.constraints
        # A narrower kernel allows some of the new one's values for each attr, so any attr will do.
        ways = [[self._namesakes[_topic(new)]]]
        for name, values in constraints.narrowing(self.op_def).items():
            ways.append([self._namesakes[_topic(new, name, value)] for value in values])
        fewest = min(ways, key=lambda indexes: sum(map(len, indexes)))
        others = (x for index in fewest for code, x in index.items() if code != id(new.code))
        return {
            old
            for kernels in others
            for old in kernels
            if old.origin.is_same_module(new.origin) and not _is_same_run(old, new)
            if old.options.constraints.within(constraints, self.op_def)
        }

    def _topics(self, kernel: Kernel) -> Iterator[Hashable]:
        yield _topic(kernel)
        for name, values in kernel.options.constraints.narrowing(self.op_def).items():
            yield from (_topic(kernel, name, value) for value in values)


def _topic(kernel: Kernel, *attr_and_value: Hashable) -> Hashable:
    options = kernel.options
    return kernel.name, options.library, options.device, options.label, *attr_and_value


def _is_same_run(old: Kernel, new: Kernel) -> bool:
    """Further down the same file is the same run. Anywhere else in a module is a new one."""
    before, now = old.origin.location, new.origin.location
    return before.file == now.file and before.line < now.line
