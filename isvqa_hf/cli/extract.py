"""Fill a region store: from photos, or with features or boxes that another tool made."""

import argparse
from pathlib import Path

from isvqa_hf.cli import options, regions
from isvqa_hf.errors import IsvqaError

_FLAGS_FOR = {
    "--features": ("features_name", "objects_vocab", "attributes_vocab"),
    "--boxes": ("objects_vocab",),
    "photos": ("extractor", *regions.EXTRACTOR_FLAGS, "model"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = regions.add_image_sets(parser)
    source.add_argument(
        "--features",
        nargs="+",
        type=Path,
        metavar="PATH",
        help="Bottom-up .tsv files or MMF .npy files to import, or folders of them.",
    )
    source.add_argument(
        "--boxes",
        nargs="+",
        type=Path,
        metavar="PATH",
        help="Any detector's boxes to import: COCO .json files, or folders of YOLO .txt files.",
    )
    regions.add_extractor(parser, "the one that training would choose")
    parser.add_argument(
        "--features_name",
        help="A name for the network that made the features. Imports of one name count as "
        "the same network's (default: a name made from the features themselves).",
    )
    parser.add_argument(
        "--objects_vocab",
        type=Path,
        help="A file with that network's class names, one on each line, or YOLO's data.yaml "
        "(default: no labels; for YOLO, the classes.txt beside the boxes).",
    )
    parser.add_argument(
        "--attributes_vocab",
        type=Path,
        help="A file with its attribute names, one on each line (default: no attributes).",
    )
    options.add_json(parser)


def run(args: argparse.Namespace) -> None:
    source = "--features" if args.features else "--boxes" if args.boxes else "photos"
    for owner, names in _FLAGS_FOR.items():
        if misplaced := [n for n in names if getattr(args, n) and n not in _FLAGS_FOR[source]]:
            need = f"is only for {owner}" if source == "photos" else f"is not for {source}"
            raise IsvqaError(f"--{misplaced[0]} {need}. Leave it out.")
    folder, added, known = _extract(args) if source == "photos" else _import(args)
    if args.json:
        options.print_json({"added": added, "already_there": known, "region_store": str(folder)})
    else:
        print(f"Added {added:,} photos to {folder}; {known:,} were there already.")


def _import(args: argparse.Namespace) -> tuple[Path, int, int]:
    if not args.region_store:
        raise IsvqaError("Say where the features should go: add --region_store FOLDER.")

    from isvqa_hf.vision.imports import import_boxes, import_features
    from isvqa_hf.vision.imports.base import Vocabularies

    folder = Path(args.region_store).expanduser()
    photos = Path(args.image_root).expanduser() if args.image_root else None
    if args.boxes:
        return folder, *import_boxes(args.boxes, folder, args.objects_vocab, photos)
    vocabularies = Vocabularies.read(args.objects_vocab, args.attributes_vocab)
    return folder, *import_features(args.features, folder, vocabularies, args.features_name, photos)


def _extract(args: argparse.Namespace) -> tuple[Path, int, int]:
    from isvqa_hf.data.checks import photo_places

    places = photo_places(examples := regions.image_sets(args, whole_folders=False))

    from isvqa_hf.modeling.backbones.blend.backbone import SUMMARY
    from isvqa_hf.training.assembly import default_extractor
    from isvqa_hf.training.blend_assembly import suits_blend
    from isvqa_hf.vision.extractors.named import MAIN
    from isvqa_hf.vision.extractors.patches import PatchExtractor, SummaryExtractor
    from isvqa_hf.vision.features import FeatureStores

    is_grid = args.image_encoder or args.grid_cells
    usual = PatchExtractor.name if suits_blend(examples) else default_extractor()
    extractors = regions.load_extractors(args, "grid" if is_grid else usual)
    if extractors[MAIN].name == PatchExtractor.name and not (args.extractor or args.model):
        extractors[SUMMARY] = SummaryExtractor.create()
    if not extractors.reads_photos:
        name = extractors[MAIN].name
        raise IsvqaError(f"The extractor {name!r} reads no photos. Choose another.")
    stores = FeatureStores(extractors, args.region_store)
    keys = stores.keys_of(places)
    added = stores.fill(keys, places)
    return stores.folder or stores[MAIN].folder, added, len(set(keys.values())) - added
