"""The main job from end to end, on the built-in scenes."""

from dataclasses import dataclass, replace
from pathlib import Path

from isvqa_hf.api.training import run_training
from isvqa_hf.auditing.evidence import Evidence, Questionnaire
from isvqa_hf.auditing.findings import analyze
from isvqa_hf.auditing.gallery import report_cards
from isvqa_hf.auditing.pages import check_page, write_report
from isvqa_hf.auditing.running import Probe
from isvqa_hf.data.scenes import SceneSettings, write_scenes
from isvqa_hf.data.sources import read_examples
from isvqa_hf.data.tables.delimited import read_rows
from isvqa_hf.errors import IsvqaError
from isvqa_hf.inference.predictor import IsvqaPredictor
from isvqa_hf.metrics import Scores, score
from isvqa_hf.metrics.scoring import Summary
from isvqa_hf.records import Example
from isvqa_hf.training.output import check_output_dir
from isvqa_hf.training.parsing import SHIPPED_RECIPES, parse_arguments
from isvqa_hf.utils.model_folder import UNFINISHED_FILE

_REPORT = "report.html"


@dataclass(frozen=True)
class DemoResult:
    overall: Summary
    two_views: Summary | None
    sample: Example
    report: Path
    verdict: str


def run_demo(folder: Path, seed: int = 0, train_scenes: int | None = None) -> DemoResult:
    """`folder` becomes the model folder, with the scenes in `scenes` inside it."""
    scenes = folder / "scenes"
    check_output_dir(folder)
    check_page(folder / _REPORT)
    resumes = (folder / UNFINISHED_FILE).exists()
    if scenes.exists() and not resumes:
        raise IsvqaError(f"{scenes} exists already. Choose another --output_dir.")
    settings = SceneSettings(new_test_views=True, seed=seed)
    if train_scenes is not None:
        test_scenes = min(max(train_scenes, 2), settings.test_scenes)
        settings = replace(settings, train_scenes=train_scenes, test_scenes=test_scenes)

    recipe = SHIPPED_RECIPES / "demo.yaml"
    flags = [f"--train_file={scenes / 'train.csv'}", f"--output_dir={folder}", f"--seed={seed}"]
    arguments = parse_arguments([str(recipe), *flags])
    test_table = scenes / "test.csv" if resumes else write_scenes(scenes, settings)[1]
    run_training(*arguments)

    test = read_examples(test_table)
    evidence = Probe(IsvqaPredictor.from_pretrained(folder)).fully("the demo's model", test)
    asked = Questionnaire(test, evidence.priors)
    findings = analyze(asked, evidence)
    write_report(folder / _REPORT, findings, report_cards(asked, evidence), "synthetic scenes")

    two_views = needing_two_views(test_table)
    return DemoResult(
        overall=_summarize(evidence, test, test),
        two_views=_summarize(evidence, test, two_views) if two_views else None,
        sample=(two_views or test)[0],
        report=folder / _REPORT,
        verdict=findings.verdict.headline,
    )


def needing_two_views(table: Path) -> list[Example]:
    pairs = zip(read_examples(table), read_rows(table, key_column="question").rows, strict=True)
    return [example for example, (_, row) in pairs if row["needs_two_views"] == "yes"]


def _summarize(evidence: Evidence, test: list[Example], part: list[Example]) -> Summary:
    def scores(answers: list[str]) -> Scores:
        given = dict(zip(test, answers, strict=True))
        return score([given[example] for example in part], part, evidence.priors)

    swapped = scores(evidence.swapped).accuracy if evidence.swapped else None
    return Summary(scores(evidence.answers), swapped)
