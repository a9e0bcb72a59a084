"""The model card, from what a model folder holds."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import EvalResult, ModelCard, ModelCardData
from jinja2 import Environment, PackageLoader, StrictUndefined

from isvqa_hf.checklist.questions import Checklist
from isvqa_hf.hub.privacy import Disclosure
from isvqa_hf.metrics.questions import QuestionFigures, alerts_of
from isvqa_hf.metrics.scoring import Summary
from isvqa_hf.utils import model_folder as layout
from isvqa_hf.utils.files import atomic_write, read_json
from isvqa_hf.utils.hub_access import FETCH_ERRORS

OWN_NAME = '"path/to/this/folder"'
"""Stands for the model in the card's snippet, until it is published under a name."""

_TASK = "visual-question-answering"
_FIGURES_SHOWN = 50


@dataclass(frozen=True)
class DataCredit:
    name: str | None = None
    license: str | None = None


def write_model_card(
    folder: Path,
    methods: list[str],
    summary: Summary | None,
    credit: DataCredit,
    prompting: Any = None,
) -> None:
    """It may be published as it is, so it has no wording and no answer that few sets have.

    Args:
        prompting: A chat model's `Prompting`, which words the question in the card's code.
    """
    is_free_text = (folder / layout.CHAT_FILE).exists()
    config = read_json(
        folder / (layout.ADAPTER_CONFIG_FILE if is_free_text else layout.CONFIG_FILE)
    )
    kind = "free-text" if is_free_text else config["backbone"]
    base = config["base_model_name_or_path" if is_free_text else "base_model"]
    base = None if os.path.isabs(base or "") else base
    processor = read_json(folder / (layout.CHAT_FILE if is_free_text else layout.PROCESSOR_FILE))
    bases = list(dict.fromkeys(filter(None, [base, *_base_models([config, processor])])))
    shown = Disclosure(folder, hides_rare_answers=True)
    rows = shown.scores(summary.as_dict()).get("per_question", {}) if summary else {}
    figures = [QuestionFigures.from_dict(row) for row in rows.values()]
    checklist = shown.checklist or Checklist([], is_fixed=False)
    question = next(iter(checklist.questions), "What do the photos show?")
    template = folder / layout.TEMPLATE_FILE
    photo_count = min(checklist.set_sizes, default=2)
    metadata = ModelCardData(
        library_name="peft" if is_free_text else "isvqa_hf",
        pipeline_tag=_TASK,
        tags=["image-sets", kind, *methods],
        base_model=base,
        model_name=f"isvqa-{kind}",
        eval_results=_results(summary, credit.name or "unnamed") if summary else None,
    )
    templates = Environment(
        loader=PackageLoader(__package__, ""), undefined=StrictUndefined, trim_blocks=True
    )
    card = templates.get_template("free_text_card.md" if is_free_text else "card.md").render(
        metadata=metadata.to_yaml(),
        config=config,
        base=base,
        licences={name: _licence_of(name) for name in bases},
        processor=processor,
        checklist=checklist,
        question=question,
        prompt=prompting.wording(question, (), checklist.kind_of(question))
        if prompting
        else question,
        needs_torchvision="video_processor" in read_json(folder / layout.PROCESSOR_FILE),
        may_think=template.is_file() and b"enable_thinking" in template.read_bytes(),
        photos=[f"photo_{number}.jpg" for number in range(1, photo_count + 1)],
        alerts=alerts_of(figures),
        figures=sorted(figures, key=lambda own: not own.only_guesses)[:_FIGURES_SHOWN],
        methods=methods,
        summary=summary,
        credit=credit,
        own_name=OWN_NAME,
        text=as_text,
        literal=lambda value: json.dumps(value, ensure_ascii=False),
    )
    with atomic_write(folder / layout.CARD_FILE) as draft:
        draft.write_text(card + "\n", encoding="utf-8")


def _base_models(settings: Any) -> Iterator[str]:
    """The Hub names of the pretrained networks, wherever the settings give one."""
    if isinstance(settings, dict):
        name = settings.get("base_model")
        if isinstance(name, str) and not os.path.isabs(name):
            yield name
        settings = list(settings.values())
    for part in settings if isinstance(settings, list) else ():
        yield from _base_models(part)


def _licence_of(name: str) -> str:
    try:
        data = ModelCard.load(name, ignore_metadata_errors=True).data
    except (*FETCH_ERRORS, yaml.YAMLError):
        return "see its own card, which could not be fetched"
    licence = data.license_name or data.license or "not given on its card"
    return ", ".join(map(str, licence)) if isinstance(licence, list) else str(licence)


def _results(summary: Summary, data: str) -> list[EvalResult]:
    name = " ".join(data.split())
    return [
        EvalResult(
            task_type=_TASK,
            dataset_type=_dataset_id(name),
            dataset_name=name,
            dataset_split="validation",
            metric_type=re.sub(r" \(.*", "", label).lower().replace(" ", "_"),
            metric_name=label,
            metric_value=round(figure, 2),
        )
        for label, figure in summary.rows()
    ]


def _dataset_id(name: str) -> str:
    """The Hub takes only NAME or OWNER/NAME, and links the card to the dataset of that name."""
    name = re.sub(r"^(https?://)?(huggingface|hf)\.co/datasets/([^/]+/[^/?#]+).*", r"\3", name)
    if re.fullmatch(r"[\w-]+/[\w.-]+", name, re.ASCII):
        return name
    return "-".join(re.findall(r"[\w.-]+", re.sub(r"^\w+://", "", name), re.ASCII)) or "unnamed"


def as_text(words: str) -> str:
    """For a table's cell or the rest of a line, with no sign that Markdown or HTML would act on."""
    return re.sub(r"[\\`*_<>\[\]|&~$@:]|(?<=www)\.", r"\\\g<0>", " ".join(words.split()))
