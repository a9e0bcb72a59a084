"""The tokens that a model reads."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from transformers import BertTokenizer, PreTrainedTokenizerBase

from isvqa_hf.errors import IsvqaError
from isvqa_hf.metrics.wording import FEWEST_SETS, set_names
from isvqa_hf.processing.processor import IsvqaProcessor
from isvqa_hf.records import Example
from isvqa_hf.utils.pretrained import load_tokenizer

logger = logging.getLogger(__name__)

# Some published weights use BERT's vocabulary and hold no copy of it.
_BERT_TOKENIZER, _BERT_VOCABULARY_SIZE = "google-bert/bert-base-uncased", 30522
_MOST_WORDS = 30_000
_FIRST_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "?")


def pretrained_tokenizer(name: str, vocab_size: int) -> PreTrainedTokenizerBase:
    if Path(name).is_file() and vocab_size == _BERT_VOCABULARY_SIZE:  # A .pth holds tensors alone.
        name = _BERT_TOKENIZER
    tokenizer = BertTokenizer() if Path(name).is_file() else load_tokenizer(name)
    # Without its files a tokenizer still loads, and reads every word as unknown.
    is_empty = len(tokenizer) <= len(tokenizer.all_special_ids)
    if is_empty and vocab_size == _BERT_VOCABULARY_SIZE and name != _BERT_TOKENIZER:
        logger.info("%s has no tokenizer. Using %s's.", name, _BERT_TOKENIZER)
        return pretrained_tokenizer(_BERT_TOKENIZER, vocab_size)
    if is_empty or len(tokenizer) > vocab_size:
        raise IsvqaError(
            f"{name} has no tokenizer for the model's {vocab_size:,} tokens. "
            "Name one with --tokenizer_name."
        )
    return tokenizer


def word_tokenizer(
    questions: Sequence[str], earlier: PreTrainedTokenizerBase | None = None
) -> PreTrainedTokenizerBase:
    """BERT's way of splitting text, over the commonest whole words of the training questions.

    The tokens of an `earlier` one keep their numbers, so a model can go on to new questions.
    """
    known = list(_FIRST_TOKENS)
    if earlier is not None:
        known = [token for token, _ in sorted(earlier.get_vocab().items(), key=lambda t: t[1])]
    splitter = BertTokenizer().backend_tokenizer
    counts = Counter(
        word
        for question in questions
        for word, _ in splitter.pre_tokenizer.pre_tokenize_str(
            splitter.normalizer.normalize_str(question)
        )
    )
    tokens = dict.fromkeys(known + [word for word, _ in counts.most_common(_MOST_WORDS)])
    return BertTokenizer(vocab={token: index for index, token in enumerate(tokens)})


def rare_token_ids(
    tokenizer: PreTrainedTokenizerBase, examples: Sequence[Example], earlier: IsvqaProcessor | None
) -> list[int]:
    """The tokens of a `word_tokenizer` that too few image sets have for them to be published."""
    rows = tokenizer([example.question for example in examples], verbose=False)["input_ids"]
    uses = {(n, name) for ids, name in zip(rows, set_names(examples), strict=True) for n in ids}
    common = {n for n, sets in Counter(n for n, _ in uses).items() if sets >= FEWEST_SETS}
    if earlier:
        common |= set(range(len(earlier.tokenizer))) - set(earlier.rare_token_ids)
    return [n for n in range(len(_FIRST_TOKENS), len(tokenizer)) if n not in common]
