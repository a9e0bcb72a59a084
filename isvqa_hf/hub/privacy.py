"""What of a model folder may leave the machine.

Wording that few image sets have never does. Nor, for the public, does an answer that few have.
"""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from safetensors import safe_open

from isvqa_hf.checklist.questions import Checklist
from isvqa_hf.kinds import TEXT, question_key
from isvqa_hf.metrics.guesser import Guesser
from isvqa_hf.metrics.priors import AnswerPriors, without_rare_types
from isvqa_hf.metrics.questions import NO_ANSWER
from isvqa_hf.metrics.wording import FEWEST_SETS_FOR_ANSWER
from isvqa_hf.text import UNKNOWN_ANSWER, answer_key, is_real_answer
from isvqa_hf.utils import model_folder as layout
from isvqa_hf.utils.checksums import WEIGHTS_SUFFIX, add_checksums
from isvqa_hf.utils.files import read_json

# They name nobody, and a model that lacked one would be wrong in silence.
_HARMLESS = {"yes", "no", *map(str, range(101))}
_OUR_LABELS = (NO_ANSWER, "<written>")
_PEOPLE = 10  # Where only counts are known, so many may have answered about one set.
_ANSWER_TOKENS = "first_tokens"  # BLIP's buffer, with the first token of each answer.


class Disclosure:
    """A model folder as others may see it."""

    def __init__(self, folder: Path, hides_rare_answers: bool) -> None:
        self.folder, self.hides_rare_answers = folder, hides_rare_answers
        self.priors = AnswerPriors.load(folder)
        self._processor = read_json(folder / layout.PROCESSOR_FILE)
        self.vocabulary: list[str] | None = self._processor.get("answers")

    def shows_answer(self, answer: str) -> bool:
        is_ours = answer in _OUR_LABELS or not is_real_answer(answer)
        return not self.hides_rare_answers or is_ours or answer_key(answer) in self._common

    @cached_property
    def _common(self) -> set[str]:
        if self.priors and self.priors.common_answers is not None:
            return _HARMLESS | self.priors.common_answers
        counts = self.priors.totals.items() if self.priors else ()
        return _HARMLESS | {
            answer_key(a) for a, n in counts if n >= _PEOPLE * FEWEST_SETS_FOR_ANSWER
        }

    @cached_property
    def withheld(self) -> set[str]:
        """The rare answers that the model knows. Those of a published list are no secret."""
        if self.priors is None:
            known = self.vocabulary or []
        elif self.vocabulary is None:
            known = list(self.priors.totals)
        else:
            trained = set(map(answer_key, self.priors.totals))
            known = [answer for answer in self.vocabulary if answer_key(answer) in trained]
        return {answer for answer in known if not self.shows_answer(answer)}

    @property
    def can_withhold(self) -> bool:
        """Not from a chat model, which may repeat any answer, nor if the model has no others."""
        if self.vocabulary is not None:
            return not self.withheld or not self.withheld.issuperset(self.vocabulary)
        counts = self.priors.counts.values() if self.priors and self.hides_rare_answers else ()
        return not (self.withheld or any(UNKNOWN_ANSWER in answers for answers in counts))

    def shows_question(self, question: str) -> bool:
        if self.priors and self.priors.common_questions is not None:
            return question_key(question) in self.priors.common_questions
        # A folder from the Hub does not say. Its checklist was sifted on the way there.
        return bool(self._checklist and self._checklist.is_fixed and question in self._checklist)

    @cached_property
    def _checklist(self) -> Checklist | None:
        return Checklist.read(self.folder)

    @cached_property
    def checklist(self) -> Checklist | None:
        if (own := self._checklist) is None:
            return None
        questions = list(filter(self.shows_question, own.questions))
        kinds = {key: kind for key, kind in own.kinds.items() if self.shows_question(key)}
        for key, kind in kinds.items():
            if kind.name == "list":
                answers = tuple(filter(self.shows_answer, kind.answers))
                kinds[key] = replace(kind, answers=answers) if len(answers) > 1 else TEXT
        return Checklist(questions, kinds, own.set_sizes, own.is_fixed and bool(questions))

    def scores(self, scores: dict[str, Any]) -> dict[str, Any]:
        """The `validation` part of results.json."""

        def shown(row: dict[str, Any]) -> dict[str, Any]:
            answers = [
                own
                | {"taken_for": {a: n for a, n in own["taken_for"].items() if self.shows_answer(a)}}
                for own in row["answers"]
                if self.shows_answer(own["answer"])
            ]
            return row | {"answers": answers}

        scores = without_rare_types(scores)
        if rows := scores.get("per_question"):
            scores["per_question"] = {
                name: shown(row)
                for name, row in rows.items()
                if row["is_type"] or self.shows_question(name)
            }
        return scores

    def file(self, name: str, stage: Path) -> Path:
        """The file itself if all of it may be seen, or else a copy under `stage` with less."""
        path, copy = self.folder / name, stage / name
        if name == layout.CHECKLIST_FILE and self.checklist:
            self.checklist.write(stage)
            return copy
        if path.suffix == WEIGHTS_SUFFIX and self.withheld and path.parent == self.folder:
            return self._weights(path, copy)
        sifts: dict[str, Callable[[Any], Any]] = {
            layout.CONFIG_FILE: self._config,
            layout.PROCESSOR_FILE: self._config,
            layout.TOKENIZER_FILE: self._tokenizer,
            layout.PRIORS_FILE: self._priors,
            layout.GUESSER_FILE: self._guesser,
            layout.RESULTS_FILE: self._results,
        }
        if name not in sifts or (shown := sifts[name](read_json(path))) == read_json(path):
            return path
        copy.write_text(json.dumps(shown), encoding="utf-8")
        return copy

    def _label(self, answer: str) -> str:
        """The placeholder keeps the answer's place among the logits, and is never predicted."""
        return UNKNOWN_ANSWER if answer in self.withheld else answer

    def _config(self, content: Any, key: str = "") -> Any:
        """Settings hold answers and wording under these keys, at any depth."""
        match key, content:
            case "id2label", dict():
                return {number: self._label(answer) for number, answer in content.items()}
            case "label2id", dict():
                return {answer: n for answer, n in content.items() if answer not in self.withheld}
            case "answers", str():
                return self._label(content)
            case "questions", str():
                return content if self.shows_question(content) else ""
            case _, dict():
                return {name: self._config(value, name) for name, value in content.items()}
            case _, list():
                return [self._config(item, key) for item in content]
        return content

    def _tokenizer(self, content: Any) -> Any:
        if rare := set(self._processor.get("rare_token_ids", ())):
            words = content["model"]["vocab"].items()
            content["model"]["vocab"] = {f"[unused{n}]" if n in rare else w: n for w, n in words}
        return content

    def _priors(self, content: Any) -> Any:
        """Folders before format version 3 also hold rare wording, and answers that it lacks."""
        priors = AnswerPriors.from_published(content)
        return priors.shared_counts(filter(self.shows_answer, self.vocabulary or priors.totals))

    def _guesser(self, content: Any) -> Any:
        shown = content and Guesser.from_dict(content).shared(self.shows_answer).as_dict()
        return json.loads(json.dumps(shown))

    def _results(self, content: Any) -> Any:
        scores = content.get("validation")
        return content | {"validation": self.scores(scores)} if scores else content

    def _weights(self, path: Path, copy: Path) -> Path:
        with safe_open(path, "numpy") as file:
            names = [name for name in file.keys() if name.endswith(_ANSWER_TOKENS)]  # noqa: SIM118
        if not names:
            return path

        from safetensors.torch import load_file, save_file

        tensors = load_file(path)
        rows = [n for n, answer in enumerate(self.vocabulary or ()) if answer in self.withheld]
        for name in names:
            tensors[name] = tensors[name].clone()
            tensors[name][[row for row in rows if row < len(tensors[name])]] = 0
        save_file(tensors, copy, {"format": "pt"})
        add_checksums([copy])
        return copy
