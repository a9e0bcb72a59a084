"""The model and processor that a run starts from."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from transformers import BertTokenizer, PreTrainedTokenizerBase

from isvqa_hf.errors import IsvqaError
from isvqa_hf.files import read_json, read_text
from isvqa_hf.folder import MODEL_TYPE
from isvqa_hf.metrics import AnswerPriors
from isvqa_hf.modeling.backbones import backbone_class
from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.model import IsvqaForQuestionAnswering
from isvqa_hf.pretrained import load_config, load_tokenizer
from isvqa_hf.processing import MAX_QUESTION_TOKENS, IsvqaProcessor
from isvqa_hf.records import Example
from isvqa_hf.training.arguments import DataArguments, ModelArguments
from isvqa_hf.vision.extractors import RegionExtractor, extractor_class

logger = logging.getLogger(__name__)

# The public VisualBERT checkpoints use BERT's vocabulary and hold no copy of it.
_BERT_TOKENIZER, _BERT_VOCABULARY_SIZE = "google-bert/bert-base-uncased", 30522
_SCRATCH_WIDTH, _SCRATCH_HEAD_WIDTH, _SCRATCH_WORDS = 128, 32, 30_000
_ANSWERS_ALWAYS_KEPT = 200


def assemble(
    args: ModelArguments, data: DataArguments, examples: Sequence[Example]
) -> tuple[IsvqaForQuestionAnswering, IsvqaProcessor]:
    """The vocabulary and priors come from `examples`, which must be the training part alone."""
    priors = AnswerPriors.from_examples(examples)
    answers = choose_answers(priors, data.max_answers, data.min_answer_count)

    earlier = _earlier_processor(args.model_name_or_path)
    extractor = _extractor(args, earlier)
    settings = {"region_feature_size": extractor.feature_size, **args.config_settings}
    source = args.model_name_or_path or (args.text_encoder.lower() != "none" and args.text_encoder)
    if source:
        model = IsvqaForQuestionAnswering.from_backbone(
            source,
            backbone=args.backbone,
            answers=answers,
            answer_list=_read_answer_list(Path(args.answer_list)) if args.answer_list else None,
            **settings,
        )
        tokenizer = _pretrained_tokenizer(args.tokenizer_name or source, model.config.vocab_size)
        model.get_input_embeddings().requires_grad_(args.train_word_embeddings)
    else:
        tokenizer = _word_tokenizer([example.question for example in examples])
        model = _from_scratch(args.backbone or "lxmert", answers, len(tokenizer), settings)

    limit = args.max_question_tokens or (
        earlier.max_question_tokens if earlier else MAX_QUESTION_TOKENS
    )
    return model, IsvqaProcessor(
        tokenizer,
        extractor,
        answers,
        priors,
        max_question_tokens=min(limit, model.config.max_position_embeddings),
        append_mask_token=model.backbone.appends_mask_token,
    )


def choose_answers(priors: AnswerPriors, most: int, min_count: int | None) -> list[str]:
    """An answer seen once is mostly noise, but a small table has little else."""
    answers = [
        answer
        for rank, (answer, count) in enumerate(priors.totals.most_common(most))
        if count >= (min_count or (1 if rank < _ANSWERS_ALWAYS_KEPT else 2))
    ]
    if len(answers) < 2:
        raise IsvqaError("Training needs at least two different answers to learn. Add more.")
    return answers


def _earlier_processor(name: str | None) -> IsvqaProcessor | None:
    """The processor of the model to continue from, if that is one of ours."""
    is_ours = name is not None and load_config(name).model_type == MODEL_TYPE
    return IsvqaProcessor.from_pretrained(str(name)) if is_ours else None


def _extractor(args: ModelArguments, earlier: IsvqaProcessor | None) -> RegionExtractor:
    if earlier and not (args.extractor or args.image_encoder):
        return earlier.extractor
    extractor = extractor_class(args.extractor or "grid").create(args.image_encoder)
    if earlier and extractor.identity != earlier.extractor.identity:
        raise IsvqaError(
            f"{args.model_name_or_path} was trained on another extractor's features. "
            "Leave out --extractor and --image_encoder to use its own."
        )
    return extractor


def _read_answer_list(path: Path) -> list[str]:
    if path.suffix.lower() != ".json":
        # A blank line holds a row in ISVQA's lists.
        return [line.strip() for line in read_text(path).removesuffix("\n").split("\n")]
    content = read_json(path)
    if isinstance(content, list):
        # LXMERT's pre-training list holds records.
        answers = [item.get("ans", item) if isinstance(item, dict) else item for item in content]
        if all(isinstance(answer, str) for answer in answers):
            return answers
    raise IsvqaError(f"{path}: give a JSON list of the head's answers, in the order of its rows.")


def _pretrained_tokenizer(name: str, vocab_size: int) -> PreTrainedTokenizerBase:
    tokenizer = load_tokenizer(name)
    # Without its files a tokenizer still loads, and reads every word as unknown.
    is_empty = len(tokenizer) <= len(tokenizer.all_special_ids)
    if is_empty and vocab_size == _BERT_VOCABULARY_SIZE and name != _BERT_TOKENIZER:
        logger.info("%s has no tokenizer. Using %s's.", name, _BERT_TOKENIZER)
        return _pretrained_tokenizer(_BERT_TOKENIZER, vocab_size)
    if is_empty or len(tokenizer) > vocab_size:
        raise IsvqaError(
            f"{name} has no tokenizer for the model's {vocab_size:,} tokens. "
            "Name one with --tokenizer_name."
        )
    return tokenizer


def _word_tokenizer(questions: Sequence[str]) -> PreTrainedTokenizerBase:
    """BERT's way of splitting text, over the commonest whole words of the training questions."""
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "?"]
    splitter = BertTokenizer().backend_tokenizer
    counts = Counter(
        word
        for question in questions
        for word, _ in splitter.pre_tokenizer.pre_tokenize_str(
            splitter.normalizer.normalize_str(question)
        )
    )
    tokens = dict.fromkeys(special + [word for word, _ in counts.most_common(_SCRATCH_WORDS)])
    return BertTokenizer(vocab={token: index for index, token in enumerate(tokens)})


def _from_scratch(
    backbone: str, answers: Sequence[str], vocab_size: int, settings: dict[str, Any]
) -> IsvqaForQuestionAnswering:
    width = settings.get("hidden_size", _SCRATCH_WIDTH)
    if width % _SCRATCH_HEAD_WIDTH:
        raise IsvqaError(f"--hidden_size is {width}. Give a multiple of {_SCRATCH_HEAD_WIDTH}.")
    sizes = {
        "vocab_size": vocab_size,
        "hidden_size": width,
        "num_attention_heads": width // _SCRATCH_HEAD_WIDTH,
        "intermediate_size": 2 * width,
        "initializer_range": 0.55 / width**0.5,  # BERT's 0.02 at its width of 768.
    }
    config = IsvqaConfig(backbone=backbone, **backbone_class(backbone).preset | sizes | settings)
    config.set_answers(answers)
    return IsvqaForQuestionAnswering(config)
