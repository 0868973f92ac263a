"""A planned prediction job."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import TypeAlias

from popout.batch.tasks import Task, TaskResult, make_error_result
from popout.errors import PopoutError

# Stages the outputs of the tasks, and yields one result for each, in any order. Closing it stops its workers.
TaskExecutor: TypeAlias = Callable[[Sequence[Task]], Generator[TaskResult, None, None]]


@dataclass
class Job:
    """The work that remains to be done, and how its outputs get their final names.

    Attributes:
        publish: Renames a successful result's staged files, and returns the result with their final paths.
        tasks: The inputs to process.
        completed_results: The inputs that are up to date, or that failed during planning.
        warnings: What the user should know before the work starts.
    """

    publish: Callable[[TaskResult], TaskResult]
    tasks: list[Task] = field(default_factory=list)
    completed_results: list[TaskResult] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def input_count(self) -> int:
        return len(self.tasks) + len(self.completed_results)

    def run(self, executor: TaskExecutor) -> Generator[TaskResult, None, None]:
        """Yield a result for every input, the completed ones first. However this ends, no staged file remains."""
        yield from self.completed_results
        if not self.tasks:
            return
        unpublished_tasks = set(self.tasks)
        try:
            with closing(executor(self.tasks)) as results:
                for result in results:
                    if result.outputs:
                        try:
                            result = self.publish(result)
                            unpublished_tasks.remove(result.task)
                        except (OSError, PopoutError) as error:
                            result = make_error_result(result.task, error)
                    yield result
        finally:
            for task in unpublished_tasks:
                task.discard_staged_files()
