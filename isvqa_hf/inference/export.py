"""A model as a `torch.export` program, which runs with torch alone."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from isvqa_hf.modeling.model import IsvqaForQuestionAnswering
from isvqa_hf.vision.extractors.named import MAIN


class _Logits(nn.Module):
    """A program that returned transformers' output class would need transformers to load."""

    def __init__(self, model: IsvqaForQuestionAnswering) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: dict[str, Tensor]) -> Tensor | tuple[Tensor, Tensor]:
        output = self.model(**inputs)
        return output.logits if output.amounts is None else (output.logits, output.amounts)


def export_model(
    model: IsvqaForQuestionAnswering, example: Mapping[str, Tensor]
) -> ExportedProgram:
    """A program from a dict like `example` to logits, for any numbers of questions and regions.

    A blend's program gives the logits and the amounts, as `IsvqaOutput` has them.
    """
    # Export takes an axis of one for a constant, so the example's sets and photos are doubled.
    inputs = {name: torch.cat([t, t]).to(model.device) for name, t in example.items()}
    parts = tuple(f"{name}_" for name in (MAIN, *model.backbone.part_names))
    inputs |= {name: torch.cat([t, t], 1) for name, t in inputs.items() if name.startswith(parts)}
    free = {name: dict.fromkeys(range(min(t.ndim, 2)), Dim.AUTO) for name, t in inputs.items()}
    return torch.export.export(_Logits(model).eval(), (inputs,), dynamic_shapes=(free,))
