"""The dependency graph of the steps, derived from their functions' signatures."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from graphlib import TopologicalSorter
from inspect import signature
from typing import TYPE_CHECKING, Any, NamedTuple, get_args

from bookdim_pipeline.core.config import Config
from bookdim_pipeline.schemas import SCHEMAS
from bookdim_pipeline.storage.tables import Table

if TYPE_CHECKING:
    from bookdim_pipeline.incremental.staleness import StalenessResolver

BRANCHES = ("entropy", "gems")
DUMP = "dump_files"  # the first step, and the only one that reads the input files
REPORT = "report"  # the last, and the only one that writes no table


class Check(NamedTuple):
    """A data check. `run_check(table, shards, state)` returns an error message, or None."""

    run_check: Callable[[Table, Sequence[int], "StalenessResolver"], str | None]
    is_fatal: bool

    @property
    def name(self) -> str:
        return self.run_check.__name__


@dataclass(frozen=True)
class Step:
    """A function that computes the table of the same name, and those in `also_writes`."""

    function: Callable[..., Any]
    group: str
    code_version: str
    also_writes: Sequence[str] = ()
    checks: Sequence[Check] = ()  # applied to the table `name`
    priority: int = 0
    is_evaluation: bool = False  # reused until the ratings change by `reevaluation_fraction`
    is_deferrable: bool = False  # a time budget may leave its tables empty and partial

    @property
    def name(self) -> str:
        return self.function.__name__

    @cached_property
    def parameters(self) -> dict[str, Any]:
        parameters = signature(self.function).parameters
        return {name: parameter.annotation for name, parameter in parameters.items()}

    @cached_property
    def reads(self) -> list[str]:
        return [name for name, hint in self.parameters.items() if Table in (hint, *get_args(hint))]

    @property
    def writes(self) -> list[str]:
        return [self.name, *self.also_writes]

    @property
    def config(self) -> type[Config] | None:
        return self.parameters.get("config")

    @property
    def branch(self) -> str | None:
        return self.group if self.group in BRANCHES else None

    @property
    def is_sharded(self) -> bool:
        return self.name in SCHEMAS and SCHEMAS[self.name].is_sharded


class Graph:
    def __init__(self) -> None:
        self._writers: dict[str, Step] = {}

    def add_step(self, step: Step) -> None:
        self._writers |= dict.fromkeys(step.writes, step)

    def __getitem__(self, table: str) -> Step:
        """Return the step that writes `table`."""
        return self._writers[table]

    def __iter__(self) -> Iterator[Step]:
        """Iterate over the steps in topological order, and otherwise by descending priority."""
        parents = {
            step.name: [self[table].name for table in self.list_parents(step)]
            for step in self._writers.values()
        }
        sorter = TopologicalSorter(parents)
        sorter.prepare()
        ready_names: list[str] = []
        while sorter.is_active():
            ready_names += sorter.get_ready()
            name = max(ready_names, key=lambda name: self[name].priority)
            ready_names.remove(name)
            sorter.done(name)
            yield self[name]

    def depends_on_branches(self, step: Step) -> bool:
        return not step.branch and any(self[table].branch for table in step.reads)

    def list_parents(self, step: Step) -> list[str]:
        """Return the tables that must be built before `step`.

        A step that combines the branches also waits for their leaves, because a branch can be
        skipped at any of its steps.
        """
        if not self.depends_on_branches(step):
            return step.reads
        branch_steps = [other_step for other_step in self._writers.values() if other_step.branch]
        inner_names = {
            self[table].name for other_step in branch_steps for table in other_step.reads
        }
        leaf_names = [
            other_step.name for other_step in branch_steps if other_step.name not in inner_names
        ]
        return list(dict.fromkeys([*step.reads, *leaf_names]))

    def list_ancestors(self, step: Step) -> list[Step]:
        """Return every step that `step` depends on, in topological order."""
        ancestors: dict[str, Step] = {}

        def visit_parents(child: Step) -> None:
            for parent in map(self.__getitem__, self.list_parents(child)):
                if parent.name not in ancestors:
                    visit_parents(parent)
                    ancestors[parent.name] = parent

        visit_parents(step)
        return list(ancestors.values())
