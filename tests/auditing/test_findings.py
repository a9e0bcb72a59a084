"""What the report and the comparison say of a checklist, from predictions alone."""

import base64
import io
import re
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from isvqa_hf import AnswerPriors, Example
from isvqa_hf.auditing.comparison import compare
from isvqa_hf.auditing.conclusions import conclusions_of, thresholds_shown
from isvqa_hf.auditing.evidence import Evidence, Probed, Questionnaire
from isvqa_hf.auditing.findings import analyze
from isvqa_hf.auditing.gallery import report_cards
from isvqa_hf.auditing.pages import write_report
from isvqa_hf.records import AttendedRegion

SPOT, RUST, WEIGHT = "Is there a spot?", "Is there rust?", "How many grams does it weigh?"


def table(questions, **more):
    return [
        Example("", question, (f"{n}.png",), (str(truth),), **more)
        for question, truths in questions.items()
        for n, truth in enumerate(truths)
    ]


def system(answers, scores=None, **more):
    scores = scores or [None] * len(answers)
    pairs = enumerate(zip(answers, scores, strict=True))
    return Evidence(
        "it", [{"question_id": n, "answer": a, "score": s} for n, (a, s) in pairs], **more
    )


def about(examples):
    return Questionnaire(examples, AnswerPriors.from_examples(examples), keys={})


def said(findings):
    return " ".join(conclusion.text for conclusion in conclusions_of(findings))


LEAVES = table({RUST: ["yes", "no", "no", "no"] * 50, SPOT: ["yes"] * 38 + ["no"] * 162})
NEVER_A_SPOT = ["no"] + [e.answers[0] for e in LEAVES[1:200]] + ["no"] * 200


def test_no_headline_praises_a_model_without_naming_what_it_only_guesses():
    findings = analyze(about(LEAVES), system(NEVER_A_SPOT, [0.9] * 400, swapped=["no"] * 400))
    assert findings.verdict.headline == f'It looks, but only guesses at "{SPOT}".'
    assert 'it catches 0 of 38 "yes"' in findings.alerts[0]
    assert (findings.shows_lp, findings.shows_types) == (False, False)
    assert said(findings) == (
        "If you accept 5% wrong answers, it answers 50% of these questions, with 0% of those "
        f'wrong. A person answers all of "{SPOT}". It lets 1 of 88 rare answers slip through.'
    )


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"answer": "", "unusable": "cut off"}, "400 of 400 replies are unusable (400 cut off)."),
        ({"answer": "The leaf is green."}, "Only 0 of the 400 replies match any answer"),
    ],
)
def test_replies_that_say_nothing_get_no_verdict(change, reason):
    evidence = Evidence("it", [{"score": None} | change] * 400, swapped=[change["answer"]] * 400)
    findings = analyze(about(LEAVES), evidence)
    assert (findings.verdict.looks, findings.alerts, said(findings)) == (None, [], "")
    assert findings.verdict.reason.startswith(reason)
    assert compare(about(LEAVES), system(NEVER_A_SPOT), evidence).headline.endswith("no verdict.")


def test_a_model_that_only_weighs_looks_though_it_is_never_exact():
    weights = range(100, 400, 10)
    asked, close = about(table({WEIGHT: weights})), [f"{w + 4}" for w in weights]
    findings = analyze(asked, system(close, swapped=close[::-1]))
    assert (findings.verdict.headline, findings.accuracy.value) == ("It looks.", 0)
    assert (
        "off by 4.00 grams on average, and always saying 240 is off by 75.0" in findings.alerts[0]
    )
    assert sorted(findings.amounts[WEIGHT]) == [[w, w + 4] for w in weights]
    result = compare(asked, system([f"{w - 30 - w % 20}" for w in weights]), system(close))
    assert (
        f'B is better at "{WEIGHT}": it is off by 4.00 grams, against 35.0 grams.' in result.summary
    )
    gap = result.per_question[WEIGHT].error.difference
    assert (result.headline, gap.value) == ("B is more accurate.", pytest.approx(-31))
    assert -37 < gap.low < -32 < -30 < gap.high < -25


def test_intervals_and_leaks_go_by_group():
    """Coin tosses for 20 portions, which a model happens to get right for 14."""
    truths = [("yes", "no")[n // 10 % 2] for n in range(200)]
    answers = truths[:140] + truths[150:] + truths[:10]
    alone = table({RUST: truths})
    grouped = [replace(example, group=f"portion {n // 10}") for n, example in enumerate(alone)]
    assert analyze(about(alone), system(answers)).accuracy.low > 60
    training = [Example("", RUST, ("other.png",), ("no",), group="portion 3")]
    (evidence := system(answers)).learn_from(training, grouped)
    findings = analyze(about(grouped), evidence)
    assert findings.accuracy.low < 50
    assert (findings.image_sets, findings.groups, findings.leaks["training"]) == (200, 20, 10)


def test_a_resized_training_photo_is_a_leak(tmp_path):
    for number in range(3):
        noise = np.random.default_rng(number).integers(256, size=(12, 12, 3), dtype=np.uint8)
        Image.fromarray(noise).resize((240, 240), Image.BICUBIC).save(tmp_path / f"{number}.png")
    Image.open(tmp_path / "0.png").resize((150, 150)).save(tmp_path / "small.jpg")
    names = ("0.png", "1.png", "small.jpg", "2.png")
    examples = [Example("", RUST, (str(tmp_path / name),), ("no",)) for name in names]
    (evidence := system(["no", "no"])).learn_from(examples[:2], examples[2:])
    assert evidence.shared_with_training.tolist() == [True, False]


def test_sets_from_one_pool_of_photos_still_get_an_interval():
    examples = [Example("", RUST, (f"{n}.png", f"{n + 1}.png"), ("no",)) for n in range(40)]
    assert about(examples).resampler.set_count == 40


def test_thresholds_near_certainty_are_told_apart():
    shown = thresholds_shown([0.99991, 0.99997, 0.9, 0.0, None])
    assert [shown[n] for n in (0.99991, 0.99997, 0.0, None)] == [
        "below 99.991%",
        "below 99.997%",
        "never",
        "always",
    ]
    assert thresholds_shown([0.9, 0.5])[0.9] == "below 90%"


@pytest.mark.parametrize(
    ("scores", "note", "is_shown"),
    [
        ([None] + [0.9] * 399, "Answers without a confidence (1) count as the least sure.", True),
        ([-2.5] * 399 + [0], "Its scores run from -2.5 to 0, so they are not used.", False),
        (None, "Its answers come without a confidence", False),
    ],
)
def test_confidence_is_never_dropped_without_a_word(scores, note, is_shown):
    findings = analyze(about(LEAVES), system(NEVER_A_SPOT, scores))
    assert findings.confidence_note.startswith(note)
    assert (bool(findings.confidence), bool(findings.handover)) == (is_shown, is_shown)


def test_a_blank_answer_is_not_confidently_wrong():
    evidence = system(["", *NEVER_A_SPOT[1:200], *[""] * 200], [0.8] * 400)
    outcomes = {card.outcome for card in report_cards(about(LEAVES), evidence).cards}
    findings = analyze(about(LEAVES), evidence)
    assert outcomes == {"right", "not answered"}
    assert findings.confidence["reliability"][0]["accuracy"] == 1
    assert findings.alerts == [f'It gives no answer to "{SPOT}".']


@pytest.mark.parametrize(
    ("sets", "words"),
    [(12, "cannot show whether a single photo matters"), (400, "No single photo matters")],
)
def test_no_photo_is_called_needless_on_too_few_sets(sets, words):
    examples = [Example("", RUST, (f"{n}a", f"{n}b"), ("yes",)) for n in range(sets)]
    probe = Probed([*range(sets)], examples, ["no"] + ["yes"] * (sets - 1))
    probes = dict.fromkeys(["without_1", "without_2", "only_1", "only_2"], probe)
    assert words in said(analyze(about(examples), system(["yes"] * sets, probes=probes)))


def test_the_comparison_names_a_rare_type_that_holds_the_whole_difference():
    examples = [
        Example("", f"q {kind} {n}", (f"{kind}-{n}",), ("ab"[n % 2],), f"type {kind}")
        for kind in range(20)
        for n in range(40 - kind)
    ]
    right = [example.answers[0] for example in examples]
    result = compare(about(examples), system(right), system(right[:-21] + ["c"] * 21))
    assert next(iter(result.shown)) == "type 19"
    assert len(result.shown) == 16
    assert (
        'A is better at the type "type 19": its accuracy is 100.0 against 0.0 on 21 questions.'
        in result.summary
    )


def test_files_of_one_name_are_told_apart(isvqa, tmp_path):
    (tmp_path / "d.csv").write_text("image,question,answer\na,q,x")
    for folder in ("old", "new"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "pred.json").write_text('{"0": "x"}')
    files = [tmp_path / folder / "pred.json" for folder in ("old", "new")]
    result = isvqa("compare", *files, "--data", tmp_path / "d.csv", "--json").json
    assert (result["a"], result["b"]) == ("old/pred.json", "new/pred.json")


def test_in_a_browser_a_checklist_has_heat_maps_and_a_filter_by_true_answer(browser, tmp_path):
    Image.new("RGB", (32, 32), "green").save(photo := tmp_path / "leaf.png")
    examples = [replace(example, images=(str(photo), *example.images)) for example in LEAVES]
    patches = [
        AttendedRegion(0, (x / 16, y / 16, (x + 1) / 16, (y + 1) / 16), float((x, y) == (12, 3)))
        for x, y in np.ndindex(16, 16)
    ]
    evidence = system(NEVER_A_SPOT, [0.9] * 400, attend=lambda some: [patches] * len(some))
    asked = about(examples)
    write_report(tmp_path / "r.html", analyze(asked, evidence), report_cards(asked, evidence), "d")
    page = browser.new_page(viewport={"width": 340, "height": 700})
    page.goto((tmp_path / "r.html").as_uri())
    assert not re.search(r"\b(LP|cameras?|views?|images?)\b", page.inner_text("main"), re.I)
    assert page.evaluate(
        "[...document.querySelectorAll('td')].every((c) => c.getBoundingClientRect().right <= 340)"
    )
    heat = page.locator(".heat").first
    assert heat.bounding_box() == heat.locator("xpath=../img[1]").bounding_box()
    content = base64.b64decode(heat.get_attribute("src").partition(",")[2])
    rows, columns = np.asarray(Image.open(io.BytesIO(content)))[..., 3].nonzero()
    assert (set(rows), set(columns)) == ({9, 10, 11}, {36, 37, 38})
    page.select_option("#type", label=SPOT)
    expect(page.locator(".card:visible", has_text=RUST)).to_have_count(0)
    page.select_option("#truth", label="yes")
    expect(page.locator(".card:visible")).to_have_count(38)
