"""A published model as it is, which writes its answers without any training of ours."""

import logging

from isvqa_hf.errors import IsvqaError
from isvqa_hf.modeling.config import WRITTEN_ANSWER
from isvqa_hf.modeling.loading.warm_start import family_of, read_weights
from isvqa_hf.modeling.loading.weights import PretrainedWeights
from isvqa_hf.modeling.model import IsvqaForQuestionAnswering
from isvqa_hf.processing.processor import IsvqaProcessor
from isvqa_hf.utils.logs import only_from
from isvqa_hf.utils.pretrained import load_config, load_tokenizer
from isvqa_hf.vision.extractors import RegionExtractor, create_extractor


def load_untuned(
    name: str, extractor: RegionExtractor | None = None, weights: PretrainedWeights | None = None
) -> tuple[IsvqaForQuestionAnswering, IsvqaProcessor]:
    """The model's only logit stands for the answer that it writes.

    An `extractor` and `weights` that were read from `name` already are used as they are.
    """
    config = load_config(name)
    family = family_of(config)
    if not (family and family.answers_untuned and family.extractor):
        raise IsvqaError(
            f"{name} is not an isvqa_hf model folder, and a {config.model_type} model cannot "
            "answer untuned. Give the --output_dir of a finished training run."
        )
    extractor = extractor or create_extractor(family.extractor.name, name)
    chosen = {"lora_rank": 0, "head_only": True, "region_feature_size": extractor.feature_size}
    settings = family.settings_for(chosen, [], extractor)
    weights = weights or read_weights(name, None, None)
    with only_from(logging.WARNING):  # The tensors that are new are unused until training.
        model = IsvqaForQuestionAnswering.from_weights(weights, [WRITTEN_ANSWER], settings)
    tokenizer = load_tokenizer(name)
    return model, IsvqaProcessor(
        tokenizer,
        extractor,
        model.config.answers,
        max_question_tokens=model.config.max_position_embeddings,
        question_format=model.backbone.question_format(tokenizer),
    )
