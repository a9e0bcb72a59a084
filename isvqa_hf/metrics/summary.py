"""A model's accuracy beside the baselines that say what it is worth."""

from dataclasses import asdict, dataclass
from typing import Any

from isvqa_hf.metrics.scoring import Scores


@dataclass(frozen=True)
class Summary:
    scores: Scores
    swapped_accuracy: float | None = None

    def as_dict(self) -> dict[str, Any]:
        return asdict(self.scores) | {"swapped_accuracy": self.swapped_accuracy}

    def rows(self) -> list[tuple[str, float]]:
        """Labels and figures, without those that could not be measured."""
        figures = {
            "accuracy": self.scores.accuracy,
            "guessing from the question type": self.scores.guessing_accuracy,
            "with images swapped between questions": self.swapped_accuracy,
            "LP score (lower is better)": self.scores.lp_score,
        }
        return [(label, figure) for label, figure in figures.items() if figure is not None]

    @property
    def heading(self) -> str:
        return f"{self.scores.count:,} questions, {self.scores.accuracy_rule} rule"

    def __str__(self) -> str:
        return "\n".join(
            [self.heading, *(f"  {figure:6.2f}  {label}" for label, figure in self.rows())]
        )
