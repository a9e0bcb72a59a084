"""The transformers `pipeline` task. Importing this module registers it."""

from typing import Any

from transformers import AutoModelForVisualQuestionAnswering
from transformers.pipelines import PIPELINE_REGISTRY, Pipeline

from isvqa_hf.errors import IsvqaError

TASK = "image-set-question-answering"


class ImageSetPipeline(Pipeline):
    """`pipe(question=..., images=[...])`, or one such dict, or a list of them."""

    _load_processor = _load_tokenizer = _load_image_processor = _load_feature_extractor = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # Not at the top: this module is imported from within transformers' own imports.
        from isvqa_hf.inference import IsvqaPredictor
        from isvqa_hf.processing import IsvqaProcessor

        super().__init__(*args, **kwargs)
        model: Any = self.model
        processor: Any = self.processor
        if processor is None:
            if (folder := model.own_folder()) is None:
                raise IsvqaError("A model cannot answer without its processor. Pass processor=.")
            processor = IsvqaProcessor.from_pretrained(folder)
        self.predictor = IsvqaPredictor(model, processor, self.device)

    def __call__(self, inputs: Any = None, *, top_k: int | None = None, **asked: Any) -> Any:
        # Sets differ in size, so they cannot be stacked as the base class would stack them.
        for name in ("batch_size", "num_workers"):
            asked.pop(name, None)
        inputs = asked if inputs is None else inputs
        return super().__call__(inputs, top_k=top_k, batch_size=1, num_workers=0)

    def _sanitize_parameters(self, top_k: int | None = None, **_: Any) -> tuple[Any, Any, Any]:
        return {}, {} if top_k is None else {"top_k": top_k}, {}

    def preprocess(self, inputs: Any, **_: Any) -> dict[str, Any]:
        if not isinstance(inputs, dict) or not {"question", "images"} <= inputs.keys():
            raise IsvqaError('Give a "question" and its "images".')
        return {"questions": inputs["question"], "images": inputs["images"]}

    def _forward(self, inputs: dict[str, Any], **options: Any) -> Any:
        return {"answers": self.predictor(**inputs, **options)}

    def postprocess(self, outputs: Any, **_: Any) -> Any:
        return outputs["answers"]


PIPELINE_REGISTRY.register_pipeline(
    TASK, ImageSetPipeline, pt_model=AutoModelForVisualQuestionAnswering, type="multimodal"
)
