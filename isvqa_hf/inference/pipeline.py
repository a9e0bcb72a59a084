"""The transformers `pipeline` task. Importing this module registers it."""

from typing import Any

from datasets import Dataset
from transformers import AutoModelForVisualQuestionAnswering
from transformers.pipelines import PIPELINE_REGISTRY, Pipeline

from isvqa_hf.errors import IsvqaError

TASK = "image-set-question-answering"


class ImageSetPipeline(Pipeline):
    """`pipe(question=..., images=[...])`, or one such dict, or a list or a `Dataset` of them."""

    # Our processor holds them all, and is of no class that `pipeline` would accept.
    _load_processor: Any = False
    _load_tokenizer: Any = False
    _load_image_processor: Any = False
    _load_feature_extractor: Any = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # Not at the top: this module is imported from within transformers' own imports.
        from isvqa_hf.inference.predictor import IsvqaPredictor
        from isvqa_hf.processing.processor import IsvqaProcessor

        super().__init__(*args, **kwargs)
        model: Any = self.model
        processor: Any = self.processor
        if processor is None:
            if (folder := model.own_folder()) is None:
                raise IsvqaError("A model cannot answer without its processor. Pass processor=.")
            processor = IsvqaProcessor.from_pretrained(folder)
        self.predictor = IsvqaPredictor(model, processor, self.device)

    def __call__(self, inputs: Any = None, *args: Any, **options: Any) -> Any:
        if isinstance(
            inputs, Dataset
        ):  # Like any dataset, it is answered as its rows are asked for.
            inputs = (row for row in inputs)
        # Sets differ in size, so they cannot be stacked as the base class would stack them.
        one_by_one = {"top_k": options.get("top_k"), "batch_size": 1, "num_workers": 0}
        return super().__call__(options if inputs is None else inputs, **one_by_one)

    def push_to_hub(self, repo_id: str, **options: Any) -> str:
        """The stock method would make a public repository, and leave out the processor."""
        predictor = self.predictor
        return predictor.model.push_to_hub(repo_id, processor=predictor.processor, **options)

    def save_pretrained(self, save_directory: Any, **options: Any) -> None:
        """An ordinary model folder."""
        if options.pop("push_to_hub", False):
            raise IsvqaError("To publish the pipeline's model, call push_to_hub.")
        self.predictor.model.save_pretrained(save_directory, **options)
        self.predictor.processor.save_pretrained(save_directory)

    def _sanitize_parameters(self, top_k: int | None = None, **_: Any) -> tuple[Any, Any, Any]:
        return {}, {} if top_k is None else {"top_k": top_k}, {}

    def preprocess(self, input_: Any, **_: Any) -> dict[str, Any]:
        if not isinstance(input_, dict) or not {"question", "images"} <= input_.keys():
            raise IsvqaError('Give a "question" and its "images".')
        return {"questions": input_["question"], "images": input_["images"]}

    def _forward(self, input_tensors: dict[str, Any], **options: Any) -> Any:
        return {"answers": self.predictor(**input_tensors, **options)}

    def postprocess(self, model_outputs: Any, **_: Any) -> Any:
        return model_outputs["answers"]


PIPELINE_REGISTRY.register_pipeline(
    TASK, ImageSetPipeline, pt_model=AutoModelForVisualQuestionAnswering, type="multimodal"
)
