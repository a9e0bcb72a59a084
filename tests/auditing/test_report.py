import csv
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from isvqa_hf.auditing import drawing
from isvqa_hf.auditing.verdict import judge
from isvqa_hf.metrics.intervals import Estimate

ATTACK = "</script><img src=x onerror=alert(1)>$\\frac{$\x01\"'"


@pytest.fixture(scope="module")
def blind(isvqa, quick, tmp_path_factory):
    folder = tmp_path_factory.mktemp("blind") / "model"
    assert isvqa("train", *quick, "--backbone", "question_lstm", "--output_dir", folder).code == 0
    return folder


@pytest.fixture(scope="module")
def report(isvqa, trained, blind, rooms, tmp_path_factory):
    page = tmp_path_factory.mktemp("report") / "r.html"
    flags = ["--data", rooms / "validation.csv", "--question_only", blind, "--output", page]
    return page, isvqa("report", trained, *flags, "--json").json


def test_a_model_that_looks_is_said_to_and_each_view_is_needed_for_its_wall(report):
    _, figures = report
    assert (figures["verdict"]["looks"], figures["verdict"]["headline"]) == (True, "It looks.")
    values = {name: estimate["value"] for name, estimate in figures["baselines"].items()}
    for name in ("commonest_answer", "guessing", "question_only", "images_zeroed"):
        assert values[name] == pytest.approx(100 / 3)
    assert values["images_swapped"] < 60 < 90 < figures["accuracy"]["value"]
    assert all(20 < added["value"] < 50 for added in figures["views"]["adds"].values())
    assert figures["views"]["need_several"]["value"] < 20
    assert [entry["step"] for entry in figures["history"]] == [80, 160, 240]


def test_page_json_and_plots_are_written_without_local_paths(report, rooms):
    page, figures = report
    assert json.loads(page.with_suffix(".json").read_text()) == figures
    plots = {path.name for path in (page.parent / "r_plots").iterdir()}
    names = "baselines views confidence history".split()
    assert {f"{name}.{kind}" for name in names for kind in ("pdf", "png")} <= plots
    assert "Estimate(" not in page.read_text()
    assert str(rooms.parent) not in page.read_text() + json.dumps(figures)


def test_the_data_that_chose_the_checkpoint_is_a_leak(report):
    page, figures = report
    assert figures["leaks"] == {"training": 0, "validation": 36}
    assert (
        "36 of the 36 questions have a photo or a group that its checkpoint was chosen on"
        in page.read_text()
    )


def test_renamed_training_photos_are_a_leak(isvqa, trained, rooms, tmp_path):
    shutil.copy(rooms / "3_0.png", tmp_path / "new.png")
    Image.new("RGB", (9, 9)).save(tmp_path / "other.png")
    (tmp_path / "t.csv").write_text(
        "image,question,answer\nnew.png,q,x\nnew.png,r,x\nother.png,q,x"
    )
    result = isvqa("report", trained, "--data", tmp_path / "t.csv", "--output", tmp_path / "r.html")
    assert (
        "Leak: 2 of the 3 questions have a photo or a group that the model was trained on"
        in result.out
    )


def test_blank_views_in_both_splits_are_no_leak(isvqa, tmp_path):
    for number in range(2):
        Image.new("RGB", (9, 9)).save(tmp_path / f"{number}.png")
    flags = write_case(tmp_path, [("q", "x", "x", 1)] * 2)
    figures = isvqa("report", *flags, "--train_file", tmp_path / "t.csv", "--json").json
    assert figures["leaks"]["training"] == 0


def test_a_question_only_model_is_said_not_to_look(isvqa, blind, rooms, tmp_path):
    flags = ["--data", rooms / "validation.csv", "--output", tmp_path / "r.html"]
    assert isvqa("report", blind, *flags).out.startswith("It does not look.")


@pytest.mark.parametrize(
    ("swapped", "guessing", "looks", "headline"),
    [
        ((9, 7, 11), (9, 7, 11), True, "It looks."),
        ((9, 7, 11), (1, -1, 3), True, "It looks, but does no better than guessing."),
        ((0.2, -0.5, 0.9), (9, 7, 11), False, "It does not look."),
        ((1, 0.5, 1.5), (9, 7, 11), False, "It barely looks."),
        ((3, -1, 7), (9, 7, 11), None, "Too close to tell."),
    ],
)
def test_verdicts(swapped, guessing, looks, headline):
    leads = {"images_swapped": Estimate(*swapped, 99), "guessing": Estimate(*guessing, 99)}
    verdict = judge(Estimate(50, 48, 52, 99), leads, groups=50)
    assert (verdict.looks, verdict.headline) == (looks, headline)


def test_the_verdict_names_the_strongest_baseline():
    gaps = {"images_swapped": 9, "guessing": 12, "question_only": 8, "images_zeroed": -5.3}
    leads = {name: Estimate(gap, gap - 2, gap + 2, 99) for name, gap in gaps.items()}
    verdict = judge(Estimate(50, 48, 52, 99), leads, groups=50)
    assert verdict.headline == "It looks, but does no better than guessing."
    assert verdict.reason.endswith("5.3 points behind its own answers with the photos blanked.")
    del leads["images_zeroed"]
    assert (
        "8.0 points ahead of the question-only" in judge(Estimate(50, 48, 52, 99), leads, 50).reason
    )


def test_copies_of_four_photos_are_four_image_sets(isvqa, tmp_path):
    for number in range(80):
        Image.new("L", (4, 4), number % 4).save(tmp_path / f"{number}.png")
    figures = isvqa("report", *write_case(tmp_path, [("q", "x", "x", 1)] * 80), "--json").json
    assert (figures["image_sets"], figures["verdict"]["headline"]) == (
        4,
        "Too few sets to tell.",
    )


def write_case(folder, rows, photos=lambda n: f"{n}.png"):
    """Rows of question, true answer, prediction and confidence."""
    with (folder / "t.csv").open("w", newline="", encoding="utf-8") as file:
        lines = [
            (photos(n), question, truth, " ".join(re.findall(r"\w+", question)[:2]))
            for n, (question, truth, *_) in enumerate(rows)
        ]
        csv.writer(file).writerows([("images", "question", "answer", "question_type"), *lines])
    found = [{"question_id": n, "answer": row[2], "score": row[3]} for n, row in enumerate(rows)]
    (folder / "p.json").write_text(json.dumps(found))
    return [
        "--predictions",
        folder / "p.json",
        "--data",
        folder / "t.csv",
        "--output",
        folder / "r.html",
    ]


def test_predictions_alone_get_every_part_that_needs_no_model(isvqa, tmp_path):
    counts = [("how many cars", t, p, 0.5) for t, p in ("22", "22", "32", "33", "42", "02")]
    flags = write_case(tmp_path, [*counts, *[("what color is it", "red", "red", 0.9)] * 4])
    (tmp_path / "train.csv").write_text(
        "image,question,answer,question_type\n0.png,q,two,how many\n"
        "a,q,2,how many\nb,q,3,how many\nc,q,2,how many"
    )
    figures = isvqa("report", *flags, "--train_file", tmp_path / "train.csv", "--json").json

    def values(name):
        return {key: round(estimate["value"], 1) for key, estimate in figures[name].items()}

    assert figures["verdict"]["looks"] is None
    assert values("baselines") == {"commonest_answer": 20, "guessing": 20}
    assert values("per_kind") == {"color questions": 100, "count questions": 50}
    assert values("per_count") == {"0": 0, "2": 100, "3": 50, "4": 0}
    assert values("per_frequency") == {"frequent": 100, "rare": 62.5}
    assert figures["per_type"]["how many"]["rare_answers"]["value"] == 25
    assert figures["priors_beside_mistakes"]["how many"] == {
        "training": {"2": 75, "3": 25},
        "wrong": {"2": 100, "3": 0},
    }
    assert figures["leaks"]["training"] == 1
    assert figures["confidence"]["calibration_error"] == pytest.approx(0.04)

    swapped = isvqa("report", *flags, "--swapped_predictions", tmp_path / "p.json", "--json").json
    assert (swapped["verdict"]["looks"], swapped["lp_score"], swapped["leaks"]) == (
        False,
        None,
        None,
    )


def test_predictions_that_do_not_match_get_no_report(isvqa, tmp_path):
    flags = write_case(tmp_path, [("q", "x", "x", 1)] * 3)
    (tmp_path / "p.json").write_text('[{"question_id": 0, "answer": "x"}]')
    assert "without a prediction: 2 (such as id 1, 2)" in isvqa("report", *flags).error
    assert not (tmp_path / "r.html").exists()


@pytest.mark.parametrize("name", ["p.html", "mine.html", "r.txt"])
def test_a_report_replaces_nothing_of_the_users(name, isvqa, tmp_path):
    flags = write_case(tmp_path, [("q", "x", "x", 1)])
    (tmp_path / "mine.html").write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert isvqa("report", *flags, "--output", tmp_path / name).error
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_page_stays_under_ten_megabytes(isvqa, tmp_path):
    noise = np.random.default_rng(0).integers(2, size=(200, 200, 3), dtype=np.uint8) * 255
    Image.fromarray(noise).save(tmp_path / "n.png")
    for number in range(1, 300):
        (tmp_path / f"{number}.png").hardlink_to(tmp_path / "n.png")
    rows = [
        (f"type {n % 40} " + "&" * 1900, "<" * 5000, ">" * 5000 * (n % 2) or "<" * 5000, n % 3 / 2)
        for n in range(2000)
    ]
    flags = write_case(tmp_path, rows, lambda n: "|".join([f"{n % 299 + 1}.png"] * 5))
    assert isvqa("report", *flags).code == 0
    assert "The page has no room for" in (tmp_path / "r.html").read_text()
    assert 5e6 < (tmp_path / "r.html").stat().st_size < 10e6


@pytest.fixture
def visit(browser):
    page, troubles = browser.new_page(viewport={"width": 375, "height": 700}), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda trouble: troubles.append(trouble))
    requests = []
    page.on("request", lambda request: requests.append(request.url))

    def visit(path):
        page.goto(path.as_uri())
        page.wait_for_function("() => [...document.images].every((i) => !i.src || i.naturalWidth)")
        assert not page.locator(".card:visible img:not([src])").count()
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        return page

    yield visit
    assert not troubles
    assert len([url for url in requests if not url.startswith(("data:", "file:"))]) == 0


def test_in_a_browser_the_filter_works_and_users_text_stays_text(visit, isvqa, tmp_path):
    photo = "<b onclick='x'>.png"
    Image.new("RGB", (9, 9)).save(tmp_path / photo)
    rows = [("how many", "2", "2", 0.9), ("how many", "2", "3", 0.9), ("how many", "2", "3", 0.2)]
    rows += [(f"what {ATTACK}", ATTACK, f"{ATTACK}猫", 0.9)]
    flags = write_case(tmp_path, rows, lambda n: photo)
    assert isvqa("report", *flags, "--train_file", tmp_path / "t.csv").code == 0
    page = visit(tmp_path / "r.html")
    shown = page.locator(".card:visible")
    assert shown.count() == 4
    page.select_option("#outcome", label="confidently wrong")
    expect(shown).to_have_count(2)
    page.select_option("#type", label="what script")
    expect(page.locator("#shown")).to_have_text("1 shown")
    assert shown.locator("h3").text_content() == f"what {ATTACK}"
    assert shown.locator("img").get_attribute("alt") == photo


def test_in_a_browser_attended_regions_lie_on_their_photos(visit, report):
    page = visit(report[0])
    assert page.inner_text("h1") == "It looks."
    assert page.locator(".photo i").count() > 20
    assert page.evaluate(
        """[...document.querySelectorAll(".photo i")].every((box) => {
            const [inner, outer] = [box, box.parentNode].map((e) => e.getBoundingClientRect());
            return inner.left > outer.left - 1 && inner.right < outer.right + 1 && inner.height;
        })"""
    )
    page.set_viewport_size({"width": 320, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    page.get_by_label("Boxes").uncheck()
    assert page.locator(".photo i:visible").count() == 0


@pytest.fixture
def long_report(isvqa, tmp_path):
    """Forty sure mistakes and five unsure ones about cats, and thirty right answers about dogs."""
    for number in range(75):
        Image.new("RGB", (40, 30), (number, 9, 9)).save(tmp_path / f"{number}.png")
    Image.linear_gradient("L").save(tmp_path / "74.png")  # A picture of one colour is no leak.
    rows = [("which cat is it", "tom", "kit", 0.6 if n < 40 else 0.2) for n in range(45)]
    rows += [("which dog " + "x" * 50, "rex", "rex", 0.9)] * 30
    flags = write_case(tmp_path, rows, lambda n: f"{n}.png|{n % 45}.png")
    (tmp_path / "train.csv").write_text("image,question,answer\n74.png,q,x")
    return tmp_path / "r.html", isvqa(
        "report", *flags, "--train_file", tmp_path / "train.csv", "--json"
    ).json


@pytest.mark.parametrize("width", [drawing.NARROW, drawing.WIDTH])
def test_a_label_is_kept_whole(width):
    name = "what is on the left side of the brown wooden cabinet by the door"
    with drawing.house_style(width):
        assert drawing.wrapped(name).split() == name.split()


def test_each_stacked_bar_has_a_legend_of_its_answers():
    blocks = {"a": {"true": {"x": 60, "y": 40}}, "b": {"true": {"z": 70}, "wrong": {"z": 5}}}
    with drawing.house_style():
        legends = drawing.stacked_shares(blocks).axes[0].artists
    assert [[t.get_text() for t in own.texts] for own in legends] == [["x", "y"], ["z", "others"]]


def test_the_conclusions(long_report):
    _, figures = long_report
    assert figures["without_leaks"]["value"] == pytest.approx(100 * 29 / 74)
    assert figures["alerts"][0].startswith('Every true answer to "which cat is it" is the same')
    assert figures["handover"] == []  # With one true answer to each, nothing beats guessing.
    leaks, handover = figures["conclusions"]
    assert leaks.endswith("on the 74 that remain.")
    assert handover.endswith("Check every answer.")


def test_the_handover_flag_does_what_its_row_says(report, isvqa, trained, rooms, tmp_path):
    page, figures = report
    row = figures["handover"][0]
    assert f"<code>--max_error {row['max_error']}</code>" in page.read_text()
    flags = ["--data", rooms / "validation.csv", "--output", tmp_path / "p.json", "--json"]
    counts = isvqa("predict", trained, *flags, "--max_error", row["max_error"]).json
    assert 100 * (1 - counts["abstained"] / 36) == pytest.approx(row["answered"])
    assert any(re.match("Photo [12] matters most", text) for text in figures["conclusions"])


def test_in_a_browser_wrong_shows_every_mistake_and_survives_back(visit, long_report, tmp_path):
    page = visit(long_report[0])
    shown = page.locator(".card:visible")
    expect(shown).to_have_count(24 + 5 + 24)
    page.get_by_role("link", name="See its mistakes").first.click()
    expect(shown).to_have_count(45)
    expect(page.locator("#gallery h2")).to_be_in_viewport()
    (tmp_path / "other.html").write_text("<!doctype html>")
    page.goto((tmp_path / "other.html").as_uri())
    page.go_back()
    expect(page.locator("#outcome")).to_have_value("=wrong")
    expect(shown).to_have_count(45)
    photo = shown.last.locator(".photo").last
    photo.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("Photo 2")
    assert page.locator("dialog img").bounding_box()["width"] > 1.5 * photo.bounding_box()["width"]
    page.keyboard.press("Escape")
    page.go_back()
    expect(shown).to_have_count(53)


def test_in_a_browser_it_prints_whole(visit, long_report, tmp_path):
    if not shutil.which("pdftoppm"):
        pytest.skip("poppler's pdftoppm is not on the PATH")
    visit(long_report[0]).pdf(path=(pdf := tmp_path / "r.pdf"), format="A4")
    pages = subprocess.check_output(["pdftotext", "-layout", pdf, "-"], text=True).split("\f")
    assert re.search(r"type +questions +accuracy +frequent +rare", "".join(pages))
    for text in "\f".join(pages).partition("Examples")[2].split("\f"):
        assert text.count("which cat is it") == text.count("True answer")  # No card is parted.
    assert sum(text.count("True answer") for text in pages) == 29
    subprocess.check_call(["pdftoppm", "-r", "50", "-singlefile", "-png", pdf, tmp_path / "first"])
    top = np.asarray(Image.open(tmp_path / "first.png"))[:300]
    assert (np.abs(top - np.array([0x3B, 0x95, 0xC9])).sum(2) < 9).sum() > 300  # The first bar.


def test_compare_tells_a_gain_from_noise(isvqa, trained, blind, rooms, tmp_path):
    data = ["--data", rooms / "validation.csv"]
    isvqa("predict", trained, *data, "--output", tmp_path / "p.csv")
    same = isvqa("compare", trained, tmp_path / "p.csv", *data).out
    assert "B's accuracy is within noise of A's" in same
    result = isvqa("compare", blind, tmp_path / "p.csv", *data, "--json").json
    accuracy, lp_score = result["accuracy"], next(iter(result["per_type"].values()))["lp_score"]
    assert accuracy["difference"]["value"] == pytest.approx(accuracy["b"] - accuracy["a"])
    assert lp_score["difference"]["value"] == pytest.approx(lp_score["b"] - lp_score["a"])
    assert result["summary"][0].startswith("B's accuracy is higher")


def test_the_comparison_page_shows_both_models_on_each_question(
    visit, isvqa, trained, blind, rooms, tmp_path
):
    flags = ["--data", rooms / "validation.csv", "--output", tmp_path / "c.html"]
    assert isvqa("compare", trained, blind, *flags, "--lp").code == 0
    page = visit(tmp_path / "c.html")
    assert page.inner_text("h1") == "A is more accurate."
    card = page.locator(".card").first
    assert card.locator("i").count() > 0
    assert re.search(r"A: .+\nB: ", card.inner_text())
    assert {"mistakes.pdf", "lp.pdf"} <= {path.name for path in (tmp_path / "c_plots").iterdir()}
