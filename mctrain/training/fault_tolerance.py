"""Lets a run pass over unreadable cuts and non-finite steps, within an error budget."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mctrain.config.schema import SkipConfig
from mctrain.data.batch import Skipped
from mctrain.data.noise import NOISE, REVERB
from mctrain.errors import UserError
from mctrain.terminal import say
from mctrain.training.records import StepFigures

_STEPS = ""  # the name of their budget, which no corpus has
_MAX_COUNTED_CUTS = 100_000
_DIVERGED_STEPS = 3  # in a row, after which the weights are not to be trusted


class FaultTolerance:
    """Training stops if faults stay above `max_share`, with `spare` allowed in a burst.

    Good stretches build up no credit, so a disk that fails after days is noticed as soon as one
    that was never there. All ranks keep the same counts, and so stop together.

    Args:
        config: The budget.
        cuts: How many each corpus has.
    """

    def __init__(self, config: SkipConfig, cuts: Mapping[str, int]) -> None:
        self.config, self.cuts = config, cuts
        self.path: Path | None = None  # where faults are listed
        self.writes = False  # whether this rank lists them
        self.skipped_cuts: Counter[str] = Counter()  # for each corpus
        self.skipped_steps: Counter[str] = Counter()
        self.bad_steps_in_a_row = 0
        self._excess: dict[str, float] = {}
        self._listed: set[Skipped] = set()

    @property
    def has_diverged(self) -> bool:
        return self.bad_steps_in_a_row >= _DIVERGED_STEPS

    def add(self, ranks: Sequence[StepFigures], overflows_are_usual: bool) -> None:
        """Count one step, from each rank. Raises once a budget is spent.

        In float16 a gradient's overflow is how the loss scale finds its size, and is no fault.
        """
        step, is_bad = ranks[0].step, ranks[0].is_bad
        self._add_cuts(step, ranks)
        if is_bad and overflows_are_usual and not any(rank.has_bad_loss for rank in ranks):
            return
        self.bad_steps_in_a_row = self.bad_steps_in_a_row + 1 if is_bad else 0
        if is_bad:
            bad_cuts = [cut for rank in ranks for cut in rank.bad_cuts]
            self.skipped_steps.update({corpus for corpus, _ in bad_cuts})
            self._write(step, [{"reason": "the step's gradient was not finite", "cuts": bad_cuts}])
        if self._spend(_STEPS, is_bad, 1) > self.config.spare:
            raise self._divergence(step)

    def list_cuts(self, step: int, skipped: Sequence[Skipped]) -> None:
        """Write down those unreadable cuts that are new."""
        if new := [cut for cut in dict.fromkeys(skipped) if cut not in self._listed]:
            if not self._listed and self.writes:
                say(f"Skipping {new[0].reason} Any more go to {self.path}.")
            self._listed.update(new)
            self._write(step, [{"corpus": c.corpus, "id": c.id, "reason": c.reason} for c in new])

    def finish(self, step: int) -> None:
        if self.has_diverged:
            raise self._divergence(step)
        kinds = {"unreadable cuts": self.skipped_cuts, "non-finite steps": self.skipped_steps}
        for kind, counts in kinds.items():
            if counts and self.writes:
                listed = ", ".join(f"{name} {count:,}" for name, count in counts.items())
                say(f"Skipped {kind}: {listed}. {self.path} lists them.")

    def figures(self) -> dict[str, float]:
        counts = self.state_dict().items()
        return {f"skipped/{kind}/{c}": float(n) for kind, by in counts for c, n in by.items()}

    def state_dict(self) -> dict[str, dict[str, int]]:
        return {"cuts": dict(self.skipped_cuts), "steps": dict(self.skipped_steps)}

    def load_state_dict(self, state: dict[str, dict[str, int]]) -> None:
        """The budgets start afresh, since the cause may have been mended."""
        self.skipped_cuts, self.skipped_steps = Counter(state["cuts"]), Counter(state["steps"])

    def _add_cuts(self, step: int, ranks: Sequence[StepFigures]) -> None:
        skipped = [cut for rank in ranks for cut in rank.skipped]
        self.list_cuts(step, skipped)
        faults, loaded = Counter(cut.corpus for cut in skipped), Counter[str]()
        for rank in ranks:
            loaded.update({corpus: sums["cuts"] for corpus, sums in rank.sums.items()})
        self.skipped_cuts.update(faults)
        for corpus, cuts in self.cuts.items():
            tries = loaded.total() if corpus in (NOISE, REVERB) else loaded[corpus] + faults[corpus]
            # Bad cuts may all come at once, since batches are of like length.
            burst = self.config.spare + self.config.max_share * min(cuts, _MAX_COUNTED_CUTS)
            if self._spend(corpus, faults[corpus], tries) > burst:
                reason = next(cut.reason for cut in skipped if cut.corpus == corpus)
                raise UserError(
                    f"too much of {corpus} is unreadable: over "
                    f"skips.max_share={self.config.max_share} by step {step}. The latest was "
                    f"{reason} {self.path} lists all. Any checkpoint is as it was."
                )

    def _spend(self, budget: str, faults: int, tries: int) -> float:
        """Returns by how many the recent faults exceed their allowed share."""
        excess = self._excess.get(budget, 0) + faults - self.config.max_share * tries
        self._excess[budget] = max(0, excess)
        return excess

    def _divergence(self, step: int) -> UserError:
        return UserError(
            f"training has diverged by step {step}: too many gradients were not finite "
            f"({self.path} lists them). Any checkpoint is as it was. Lower optim.lr, or raise "
            "optim.warmup_steps."
        )

    def _write(self, step: int, lines: list[dict[str, Any]]) -> None:
        if self.writes and self.path:
            text = "".join(json.dumps({"step": step} | x, ensure_ascii=False) + "\n" for x in lines)
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a", encoding="utf-8", errors="backslashreplace") as file:
                file.write(text)
