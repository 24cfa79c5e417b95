"""The callback through which long-running work reports its progress."""

from typing import Protocol


class Progress(Protocol):
    def __call__(self, label: str, fraction: float, /, note: str = "", worker_index: int = 0) -> None:
        """Report that job `label` is `fraction` (0 to 1) complete. `worker_index` 0 is the overall job."""


def ignore_progress(label: str, fraction: float, note: str = "", worker_index: int = 0) -> None:
    pass
