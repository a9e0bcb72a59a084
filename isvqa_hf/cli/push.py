"""Publish a model folder on the Hugging Face Hub."""

import argparse
from pathlib import Path

from isvqa_hf.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="The model folder to publish.")
    parser.add_argument("repo_id", metavar="OWNER/NAME", help="The repository on the Hub.")
    parser.add_argument(
        "--public",
        action="store_true",
        help="Make a new repository public, or upload to one that is (default: private only).",
    )
    parser.add_argument(
        "--rare_answers",
        action="store_true",
        help="With --public, also publish the answers that only one or two sets have "
        "(default: withhold them).",
    )
    parser.add_argument("--revision", help="The branch to upload to (default: main).")
    parser.add_argument(
        "--dry_run", action="store_true", help="List the files and send nothing (default: off)."
    )
    options.add_json(parser)


def run(args: argparse.Namespace) -> None:
    from isvqa_hf.hub.upload import check_repo_id, disclosure_of, published_files, push_folder
    from isvqa_hf.utils.model_folder import find_trained_folder

    check_repo_id(args.repo_id)
    folder = find_trained_folder(args.model.expanduser().absolute())
    files, url = published_files(folder), None
    if args.dry_run:
        disclosure_of(folder, args.public, args.rare_answers)
    else:
        how = {"rare_answers": args.rare_answers, "revision": args.revision}
        url = push_folder(folder, args.repo_id, private=not args.public, **how)
    if args.json:
        options.print_json({"files": files, "url": url})
    elif url:
        print(f"Published {len(files)} files at {url}{'' if args.public else ' (private)'}")
    else:
        print("\n".join(files))
