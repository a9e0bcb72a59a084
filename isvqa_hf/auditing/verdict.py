"""Whether a model looks, from the measurements alone."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from isvqa_hf.metrics.intervals import Estimate
from isvqa_hf.metrics.questions import QuestionFigures, guessed_titles

# A loss that is surely under this many points is no use of the photos to speak of.
NEGLIGIBLE = 2.0
_FEWEST_SETS = 10

BASELINE_NAMES = {
    "commonest_answer": "commonest answer",
    "guessing": "guessing from the wording",
    "question_only": "question-only model",
    "images_zeroed": "photos blanked",
    "images_swapped": "photos swapped",
}
# The baselines that see no photo, as a sentence names them. The first wins a tie.
_BLIND_RIVALS = {
    "guessing": "guessing from the wording",
    "question_only": "the question-only model",
    "commonest_answer": "always giving the commonest answer",
    "images_zeroed": "its own answers with the photos blanked",
}


@dataclass(frozen=True)
class Verdict:
    looks: bool | None
    headline: str
    reason: str


def judge(
    accuracy: Estimate,
    leads: Mapping[str, Estimate],
    groups: int,
    questions: Iterable[QuestionFigures] = (),
) -> Verdict:
    """By swapped photos. Blank ones are strange input, and can upset a model that never looks."""
    guessing = _beside_guessing(leads)
    lead = leads.get("images_swapped")
    if groups < _FEWEST_SETS:
        reason = f"A verdict needs {_FEWEST_SETS} unrelated sets, and this data has {groups}."
        return Verdict(None, "Too few sets to tell.", reason + guessing)
    if lead is None or lead.high is None:
        reason = "That takes its answers with the photos swapped (--swapped_predictions)."
        return Verdict(None, "Its answers alone cannot show whether it looks.", reason + guessing)

    swapped = f"With another set's photos it scores {accuracy.value - lead.value:.1f}"
    reason = f"{swapped}, and with the right ones {accuracy.value:.1f}: a gain of {lead} points."
    if lead.high < NEGLIGIBLE:
        headline = "It barely looks." if lead.sign > 0 else "It does not look."
        return Verdict(False, headline, reason + guessing)
    if lead.sign <= 0:
        return Verdict(None, "Too close to tell.", f"{reason} More sets would settle it.")
    if any(leads[name].sign <= 0 for name in _BLIND_RIVALS if name in leads):
        return Verdict(True, "It looks, but does no better than guessing.", reason + guessing)
    if guessed := guessed_titles(questions):
        return Verdict(True, f"It looks, but only guesses at {guessed}.", reason + guessing)
    return Verdict(True, "It looks.", reason + guessing)


def _beside_guessing(leads: Mapping[str, Estimate]) -> str:
    measured = [name for name in _BLIND_RIVALS if name in leads]
    if not measured:
        return ""
    strongest = min(measured, key=lambda name: (leads[name].sign, round(leads[name].value, 6)))
    lead = leads[strongest]
    side = {1: "ahead of", -1: "behind"}.get(lead.sign)
    gap = f"{abs(lead.value):.1f} points {side}" if side else "within noise of"
    return f" It is {gap} {_BLIND_RIVALS[strongest]}."
