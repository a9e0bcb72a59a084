"""Serve a local page and a JSON endpoint for asking a model."""

import argparse

from isvqa_hf.cli import listening, models


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_model(parser)
    listening.add_arguments(parser, port=7860)


def run(args: argparse.Namespace) -> None:
    from isvqa_hf.serving.app import create_app

    name = models.short_name(args.model)
    listening.listen(
        args,
        lambda: create_app(models.load_predictor(args, args.model, args.max_error), name),
    )
