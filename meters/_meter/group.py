"""The ranks that a meter reduces over, and the one that writes."""

from typing import Any

from meters._errors import warn, whole_number
from meters._meter.report import Report, merge
from meters._runtime import ranks


class Group:
    def __init__(self, process_group: Any, write_rank: int | None) -> None:
        self._group = process_group
        self.communicates = process_group is not None
        self.write_rank = None if write_rank is None else whole_number("write_rank", write_rank, 0)
        self.rank, self._size = ranks.place(process_group)
        if self.write_rank is not None and self.write_rank >= self._size:
            scope = "process_group" if self.communicates else "this job"
            raise ValueError(
                f"write_rank is {write_rank}, but the ranks of {scope} go up to {self._size - 1}"
            )
        self.settled = self.communicates

    @property
    def writes(self) -> bool:
        return self.write_rank is None or self.write_rank == self.rank

    def settle(self) -> None:
        """Look again before the first record: the meter may be older than `init_process_group`."""
        self.settled = True
        rank, size = ranks.place()
        if size > 1:
            self.rank = rank
            warn(
                f"this meter has no process_group, so its numbers are those of rank {rank} alone, of {size}; "
                "pass process_group=dist.group.WORLD to cover every rank"
            )

    def reduce(self, report: Report, terms: dict[str, Any], note: Any = None) -> tuple[Report, list[Any]]:
        """Merge every rank's report, if all agree on `terms`. Also returns every rank's `note`."""
        reports, all_terms, notes = zip(*ranks.gather((report, terms, note), self._group), strict=True)
        for term, first in all_terms[0].items():
            for rank, others in enumerate(all_terms):
                if others.get(term) != first:
                    raise ValueError(
                        f"the ranks disagree on {term}: "
                        f"rank 0 has {first}, and rank {rank} has {others.get(term)}"
                    )
        return merge(reports), list(notes)
