"""The model card, from what a model folder holds."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import EvalResult, ModelCardData
from jinja2 import Environment, PackageLoader, StrictUndefined

from isvqa_hf.metrics.scoring import Summary
from isvqa_hf.utils import model_folder as layout
from isvqa_hf.utils.files import atomic_write, read_json

OWN_NAME = '"path/to/this/folder"'
"""Stands for the model in the card's snippet, until it is published under a name."""

_TASK = "visual-question-answering"


@dataclass(frozen=True)
class DataCredit:
    name: str | None = None
    license: str | None = None


def write_model_card(
    folder: Path, methods: list[str], summary: Summary | None, credit: DataCredit
) -> None:
    is_free_text = (folder / layout.CHAT_FILE).exists()
    config = read_json(
        folder / (layout.ADAPTER_CONFIG_FILE if is_free_text else layout.CONFIG_FILE)
    )
    kind = "free-text" if is_free_text else config["backbone"]
    base = config["base_model_name_or_path" if is_free_text else "base_model"]
    base = None if os.path.isabs(base or "") else base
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
        processor=read_json(folder / (layout.CHAT_FILE if is_free_text else layout.PROCESSOR_FILE)),
        methods=methods,
        summary=summary,
        credit=credit,
        own_name=OWN_NAME,
        text=_as_text,
    )
    with atomic_write(folder / layout.CARD_FILE) as draft:
        draft.write_text(card + "\n", encoding="utf-8")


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


def _as_text(words: str) -> str:
    """One line in which no sign means anything to Markdown or HTML."""
    return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", " ".join(words.split()))
