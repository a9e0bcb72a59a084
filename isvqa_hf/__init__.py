"""Fine-tune models to answer questions about image sets, and see whether they look or guess."""

from importlib import import_module
from typing import Any

from isvqa_hf.auto import register_auto_classes

__version__ = "0.4.0"

# Imported on first use, so that scoring and `isvqa --help` never wait for torch.
_HOMES = {
    "AnswerPriors": "metrics",
    "ChatPredictor": "chat.predictor",
    "ChatTrainer": "chat.trainer",
    "CountingModule": "modeling.counting.module",
    "EndpointPredictor": "auditing.endpoint",
    "FunctionPredictor": "inference.writers",
    "Example": "records",
    "IsvqaConfig": "modeling.config",
    "IsvqaError": "errors",
    "IsvqaForPreTraining": "modeling.pretraining",
    "IsvqaForQuestionAnswering": "modeling.model",
    "IsvqaPredictor": "inference.predictor",
    "IsvqaProcessor": "processing.processor",
    "IsvqaTrainer": "training.trainer",
    "IsvqaTrainingArguments": "training.arguments",
    "RegionExtractor": "vision.extractors.base",
    "RegionSet": "records",
    "RegionStore": "vision.store",
    "audit": "auditing.running",
    "load_predictor": "api.loading",
    "export_model": "inference.export",
    "load_annotations": "data.dataset",
    "create_model": "api.training",
    "finetune": "api.training",
    "flag": "utils.flags",
    "register_backbone": "modeling.backbones",
    "register_extractor": "vision.extractors",
    "register_loss": "modeling.losses",
    "lp_score": "metrics",
    "vqa_accuracy": "metrics",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_HOMES]


register_auto_classes()
