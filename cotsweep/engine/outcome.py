"""What a run returns."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from cotsweep.errors import InputError
from cotsweep.store import Request, Store

if TYPE_CHECKING:
    from pandas import DataFrame

    from cotsweep.report.selection import Selection


@dataclass
class Outcome:
    trials: list[str] = field(default_factory=list)  # the sweeps' trials; of a search, its winners
    worked_on: list[str] = field(default_factory=list)  # those that this run finished
    failed: dict[str, str] = field(default_factory=dict)  # with their causes
    figures: list[str] = field(default_factory=list)
    interrupted: bool = False
    job_status: int = 0  # of a run at an http:// address, which tells nothing else
    results: str = field(default="", repr=False)
    requests: list[Request] = field(default_factory=list, repr=False)  # each sweep's record
    names: dict[str, str] = field(default_factory=dict, repr=False)  # by id

    @property
    def exit_status(self) -> int:
        return 130 if self.interrupted else 1 if self.failed else self.job_status

    def _selections(self) -> "list[Selection]":
        from cotsweep.report.selection import Selection

        if not self.requests:
            raise InputError("this run was a job on a cluster; read its folder with cotsweep.load")
        return [Selection(Store(self.results), request) for request in self.requests]

    def risks(self) -> "DataFrame":
        """The final risks of this run's trials and baselines, as `cotsweep.load` gives them."""
        from cotsweep.store.frames import final_risks

        store = self._selections()[0].store
        contents, pairs = store.contents(), (p for r in self.requests for p in r.wanted())
        return final_risks(store, [pair for pair in dict.fromkeys(pairs) if contents.has(*pair)])

    def table(self, against: str | None = None, at: tuple[int, ...] = ()) -> "DataFrame":
        """A row for each config, as `cotsweep.table` gives it."""
        from cotsweep.report import tables

        return tables.frame(self._selections(), against, at)

    def samples(self) -> "DataFrame":
        """A row for each sample of this run's searches, as `cotsweep.load_samples` gives them."""
        from cotsweep.store.frames import samples_of

        return samples_of(selection.request for selection in self._selections())
