"""The model card."""

from pathlib import Path

from huggingface_hub import ModelCardData

from isvqa_hf.folder import CARD_FILE
from isvqa_hf.metrics.summary import Summary

_CARD = """\
---
{metadata}
---

# Answers questions about a set of images

A `{backbone}` model over `{extractor}` regions, trained with isvqa_hf. It chooses among the
answers of its training data and can give no other. Methods: {methods}.

```python
from isvqa_hf import IsvqaPredictor

predictor = IsvqaPredictor.from_pretrained("path/to/this/folder")
predictor("how many chairs are there?", ["left.jpg", "right.jpg"])
```

## Validation

{validation}
"""


def write_model_card(
    folder: Path, backbone: str, methods: list[str], extractor: str, summary: Summary | None
) -> None:
    metadata = ModelCardData(
        library_name="isvqa_hf", pipeline_tag="visual-question-answering", tags=[backbone]
    )
    card = _CARD.format(
        metadata=metadata.to_yaml(),
        backbone=backbone,
        methods=", ".join(f"`{name}`" for name in methods) or "none",
        extractor=extractor,
        validation=_table(summary) if summary else "This model was trained without validation.",
    )
    (folder / CARD_FILE).write_text(card, encoding="utf-8")


def _table(summary: Summary) -> str:
    rows = "\n".join(f"| {label} | {figure:.2f} |" for label, figure in summary.rows())
    return (
        f"| {summary.heading} | 0 to 100 |\n|---|---:|\n{rows}\n\n"
        "Training watched these questions, so expect a little less on new ones."
    )
