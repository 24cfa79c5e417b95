"""The two kinds of computation that the evaluator resolves: jobs and searches."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from ..core.config.frozen_model import FrozenModel
from ..progress import Progress
from ..store.schema import hash_key
from ..tasks.sources import Source

if TYPE_CHECKING:
    from ..tasks.base import Task

# A generator that yields lists of computations, is sent the list of their results, and returns a T.
type SearchSteps[T] = Generator[Sequence[Computation], list[Any], T]


class Computation:
    """Something with a result. Subclasses are frozen dataclasses, and equal ones are evaluated once."""

    key_prefix: ClassVar[str | None] = None  # if set, the result is stored under this prefix and `key_parts`
    result_model: ClassVar[type[FrozenModel]]  # the type of that result, unless `serialize` is overridden

    @property
    def key_parts(self) -> tuple[Any, ...]:
        """Everything that decides a stored result."""
        raise NotImplementedError

    @cached_property
    def key(self) -> str:
        return f"{self.key_prefix}-{hash_key(*self.key_parts)}"

    @property
    def identity(self) -> Hashable:
        return self.key if self.key_prefix else self

    def serialize(self, result: Any) -> Any:
        """Return the JSON value that is stored for `result`."""
        return result.model_dump()

    def deserialize(self, value: Any) -> Any:
        return self.result_model(**value)


@dataclass(frozen=True)
class Job(Computation, ABC):
    """A pure function of one dataset. It never accesses the store, so it can run in any process."""

    source: Source

    @property
    @abstractmethod
    def label(self) -> str: ...

    @property
    @abstractmethod
    def flops(self) -> float: ...

    @abstractmethod
    def execute(self, task: Task, progress: Progress) -> Any: ...


class Search(Computation, ABC):
    """Decides what to compute from the results so far. It runs in the caller's process, and trains nothing itself."""

    @abstractmethod
    def generate(self) -> SearchSteps[Any]: ...

    def estimate(self) -> tuple[float, Any] | None:
        """Return the expected FLOPs and a placeholder result. With None, a forecast runs `generate` instead."""
        return None


@dataclass(frozen=True)
class Subsearch(Search):
    """A call of a generator function, which can run concurrently with others and be shared between searches."""

    function: Callable[..., SearchSteps[Any]]
    arguments: tuple[Any, ...] = ()

    def generate(self) -> SearchSteps[Any]:
        return self.function(*self.arguments)


def evaluate(computation: Computation) -> SearchSteps[Any]:
    """Request a single result, as in `result = yield from evaluate(job)`."""
    (result,) = yield [computation]
    return result
