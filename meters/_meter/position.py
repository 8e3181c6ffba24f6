"""Where in the run a meter is."""

from dataclasses import dataclass


@dataclass(slots=True)
class Position:
    step: int = 0  # Iterations ended over the run.
    epoch: int = 0  # The last one given.
    epoch_ended: bool = False
    first_epoch: int | None = None  # Of the iterations since the last reset.
    iterations: int = 0  # Ended in this epoch, by the trainer's count.
    epoch_iters: int | None = None  # As `track` worked it out.
    open: int | None = None  # The iteration that `track` has yielded a batch for, and not ended.
    fed_at: int | None = None  # The step at the last update.
    due: bool = False  # A log point was reached, and its record isn't made yet.

    @property
    def current_epoch(self) -> int:
        return self.epoch + self.epoch_ended

    @property
    def fed(self) -> bool:
        """Whether there has been an update since the last iteration ended."""
        return self.fed_at == self.step

    def enter(self, epoch: int) -> None:
        if epoch != self.epoch:
            self.iterations = 0
        self.epoch, self.epoch_ended = epoch, False
        if self.first_epoch is None:
            self.first_epoch = epoch

    def reset(self) -> None:
        self.first_epoch = self.open = None
        self.iterations, self.due = 0, False
        if self.fed:
            self.fed_at = self.step - 1
