"""Multiple choice: reading options, scoring replies, picking, and rotating."""

import csv
import json

import pytest
import torch
import transformers as hf
from chat_mock import read_wall
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from isvqa_hf import AnswerPriors, Example, IsvqaError, IsvqaPredictor, audit
from isvqa_hf.choices import LETTERS, chosen_option
from isvqa_hf.data.sources import read_examples
from isvqa_hf.data.tables.writer import write_json_lines
from isvqa_hf.metrics import score

PETS = ("a cat", "dog", "dark red dog")


@pytest.mark.parametrize(
    "reply",
    [
        *("B", "b", "(B)", "B.", "B)", "[B]", "**B**", "B. dog", "B: a cat", "B\nbecause it barks"),
        *("Answer: B", "The answer is B.", "the correct answer is (B) dog", "Option B is correct"),
        *("$\\boxed{B}$", "<answer>B</answer>", "\uff22", "Not A, the answer is B", "I pick (B)."),
        *("dog", "Dog.", "A dog", "It is a dog.", "The answer is A dog"),
    ],
)
def test_the_ways_to_write_a_choice(reply):
    assert chosen_option(reply, PETS) == "dog"


@pytest.mark.parametrize(
    "reply",
    [
        "The answer is (B). It barks.\n\nOption (C) is incorrect because it is not red.",
        "The correct answer is **(B) dog**.\n\nChoice (A) is wrong, as it barks.",
        "Answer: B\nOption A: no whiskers are visible.",
        "The answer is A. Wait, it barks. The answer is B.",
        "A. No whiskers.\nB. It barks.\nC. Not red.\n\nFinal answer: **B**",
        "(A) a cat\n(B) dog\n(C) dark red dog\nSo the pet is:\n(B) dog",
        "A cat would purr. Therefore, (B) fits the photo.",
        "I pick **(B) dog**, since a cat has whiskers.",
        "(A) is wrong. (B) fits, unlike (C).",
        "It is a dog, not a cat.",
        "It is not a cat but a dog",
        "The dog is most like it. The cat has whiskers.",
        "B\nA cat would purr.",
        "It barks.\n\n**Answer:**\n\nB",
        "It barks.\nB",
        "It barks, so the answer is b.",
        "<think>The answer is A.</think>B",
        "It barks: \\(\\boxed{\\text{B}}\\)",
        "\u7b54\u6848\u662fB",
    ],
)
def test_the_last_choice_that_is_stated_wins_and_a_rejected_one_is_none(reply):
    assert chosen_option(reply, PETS) == "dog"


@pytest.mark.parametrize(
    "reply",
    [
        *("D", "a cat or a dog", "A bird", "I cannot tell", "hotdog", "", "It lacks vitamin B."),
        *("It is not a dog.", "Option (B) is incorrect.", "The answer is not B."),
        *("The answer is A or B.", "(A) has whiskers.\n(B) has a tail.", "<think>It is (B)"),
        "The cat is small. The dog is big.",
        "One may be (A), and another (B). I cannot tell which.",
        "The answer is (A). No, wait: the answer is (D).",
    ],
)
def test_a_reply_that_picks_nothing_stays_as_it_is(reply):
    assert chosen_option(reply, PETS) == reply


@pytest.mark.parametrize(
    ("reply", "options", "picked"),
    [
        ("RR.", ("Rr", "RR", "rr"), "RR"),
        ("The genotype is rr", ("Rr", "RR", "rr"), "rr"),
        ("rR", ("Rr", "RR", "rr"), "rR"),
        ("C", ("cat", "", "dog"), "dog"),
        ("There are two chairs", ("1", "2", "12"), "2"),
        ("It weighs 1.5 kg", ("1", "5", "1.5"), "1.5"),
        ("The group is B+", ("B-", "B+"), "B+"),
        ("The answer is: not visible", ("visible", "not visible"), "not visible"),
        ("\u8fd9\u662f\u72d7", ("\u732b", "\u72d7"), "\u72d7"),
    ],
)
def test_options_that_look_alike(reply, options, picked):
    assert chosen_option(reply, options) == picked


def test_real_replies_score_as_the_benchmark_s_own_reader_finds(isvqa, shared_data):
    """Its authors' letters score 65.64, and the last letter in brackets 62.36."""
    file = shared_data / "blink_replies" / "gpt4o.jsonl"
    assert isvqa("score", "--data", file, "--predictions", file, "--json").json["accuracy"] >= 63.5


def test_an_option_inside_a_longer_one_and_options_that_are_letters():
    assert chosen_option("I see a dark red dog", PETS) == "dark red dog"
    assert [chosen_option("A", ("B", "A"), first) for first in (False, True)] == ["A", "B"]


@given(st.lists(st.text(min_size=1), min_size=2, max_size=26, unique=True), st.data())
def test_a_letter_and_a_text_both_find_their_option(options, data):
    number = data.draw(st.integers(0, len(options) - 1))
    assert chosen_option(LETTERS[number], options, letters_first=True) == options[number]
    assert chosen_option(options[number], options) == options[number]


@pytest.mark.parametrize(
    "table",
    [
        "options,answer\ncat|dog,B\nred|green|blue,A",
        "Choices,answer\n\"['cat', 'dog']\",Dog\n\"['red', 'green', 'blue']\",red",
        "A,B,C,D,answer\ncat,dog,,,b\nred,green,blue,,(A)",
        "Option A,Option B,Option C,answer\ncat,dog,,dog\nred,green,blue,A",
        "option_1,option_2,option_3,answer\ncat,dog,,1\nred,green,blue,0",
        'options,answer\n"A. cat\nB. dog",B\n(A) red|(B) green|(C) blue,A',
    ],
)
def test_the_layouts_of_options_read_alike(table, tmp_path):
    header, *rows = csv.reader(table.splitlines(keepends=True))
    with (tmp_path / "t.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [["image", "question", *header], *(["a.png", "what?", *row] for row in rows)]
        )
    write_json_lines(tmp_path / "t.jsonl", read_examples(tmp_path / "t.csv"))
    for name in ("t.csv", "t.jsonl"):
        found = [(e.options, e.answers) for e in read_examples(tmp_path / name)]
        assert found == [(("cat", "dog"), ("dog",)), (("red", "green", "blue"), ("red",))]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("cat|dog,C", "none of its options"),
        ("cat|dog,1", "none of its options"),
        ("cat,cat", "2 to 26 options"),
    ],
)
def test_bad_options_name_their_row(row, message, tmp_path):
    (tmp_path / "t.csv").write_text(f"image,question,options,answer\na.png,what?,{row}")
    with pytest.raises(IsvqaError, match=f"row 2: .*{message}"):
        read_examples(tmp_path / "t.csv")


def test_a_harness_s_letters_are_scored_and_its_copy_of_the_truth_is_not(isvqa, tmp_path):
    rows = ["0,a.png,what?,cat,dog,B", "1,b.png,which?,B,A,A", "2,c.png,who?,x,y,A"]
    header = "index,image,question,A,B,answer"
    (tmp_path / "t.csv").write_text("\n".join([header, *rows]))
    said = [
        f"{row},{reply}" for row, reply in zip(rows, ["The answer is B", "A", "y"], strict=True)
    ]
    (tmp_path / "p.csv").write_text("\n".join([f"{header},response", *said]))
    found = isvqa(
        "score", "--predictions", tmp_path / "p.csv", "--data", tmp_path / "t.csv", "--json"
    )
    assert found.json["accuracy"] == pytest.approx(200 / 3)


def test_guessing_keeps_to_the_options():
    training = [
        Example("", "what pet?", (f"{n}",), (a,)) for n, a in enumerate(["cat"] * 5 + ["dog"] * 2)
    ]
    test = [Example("", "what pet?", ("a",), ("dog",), options=("eel", "dog"))]
    priors = AnswerPriors.from_examples(training)
    assert priors.guess(test) == priors.commonest(test) == ["dog"]
    assert score(["B"], test, priors).accuracy == 100


@pytest.fixture(scope="module")
def choices(rooms, tmp_path_factory):
    """The true answers are A, B and C in turn."""
    lines = (rooms / "validation.csv").read_text().splitlines()
    table = tmp_path_factory.mktemp("choices") / "t.csv"
    rows = [f"{rooms}/{line.replace('|', f'|{rooms}/')},Red|green|blue" for line in lines[1:]]
    table.write_text("\n".join([f"{lines[0]},options", *rows]))
    return table


def test_rotation_tells_a_reader_from_a_lover_of_one_letter(choices, tmp_path):
    reader = audit(read_wall, read_examples(choices), probe_questions=36).letters
    assert (reader.keeps_option.value, reader.keeps_letter.value) == (100, 0)
    assert (reader.always_right.value, reader.accuracy.count) == (100, 3 * 36)
    lover = audit(lambda *_: "B", read_examples(choices), tmp_path / "r.html").letters
    assert (lover.keeps_option.value, lover.keeps_letter.value) == (0, 100)
    assert (lover.always_right.value, lover.picked) == (0, {"A": 0, "B": 100, "C": 0})
    assert {k: row.value for k, row in lover.by_true_letter.items()} == {"A": 0, "B": 100, "C": 0}
    assert "100% stay with the letter" in (tmp_path / "r.html").read_text()


def test_blip_picks_by_the_likelihood_that_transformers_gives(tiny_blip, rooms):
    options, question = ["red", "dark green", "blue wall left"], "what color is the wall?"
    ours = IsvqaPredictor.from_pretrained(tiny_blip, precision="fp32")
    found = ours.explain(question, rooms / "0_0.png", options=options).answers

    stock = hf.BlipForQuestionAnswering.from_pretrained(tiny_blip).eval()
    inputs = ours.processor(rooms / "0_0.png", question)
    states = stock.text_encoder(
        inputs["input_ids"], encoder_hidden_states=inputs["region_features"].float()
    )[0]
    totals = []
    for option in options:
        ids = ours.processor.tokenizer(option, return_tensors="pt").input_ids
        ids[0, 0] = stock.config.text_config.bos_token_id
        logits = stock.text_decoder(ids, encoder_hidden_states=states).logits[0, :-1]
        totals.append(logits.log_softmax(1).gather(1, ids[0, 1:, None]).sum())
    expected = dict(zip(options, torch.stack(totals).softmax(0).tolist(), strict=True))
    assert {a["answer"]: a["score"] for a in found} == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("kind", ["blip", "free_text"])
def test_models_that_score_text_train_and_pick(
    isvqa, choices, tiny_blip, tiny_chat, tmp_path, kind
):
    flags = {"blip": [tiny_blip], "free_text": [tiny_chat("idefics3"), "--free_text"]}[kind]
    flags += ["--train_file", choices, "--validation_file", choices, "--max_steps", 2]
    result = isvqa("train", "--model_name_or_path", *flags, "--output_dir", model := tmp_path / "m")
    assert result.code == 0, result.err
    assert isvqa("predict", model, "--data", choices, "--output", tmp_path / "p.json").code == 0
    assert {row["answer"] for row in json.loads((tmp_path / "p.json").read_text())} <= {
        "Red",
        "green",
        "blue",
    }
    Image.new("RGB", (9, 9)).save(photo := tmp_path / "a.png")
    found = isvqa("ask", model, "what?", photo, "--options", "giraffe", "Red", "--json").json[
        "answers"
    ]
    assert {answer["answer"] for answer in found} == {"giraffe", "Red"}


def test_other_models_refuse_the_column(isvqa, choices, trained, quick, tmp_path):
    for command in (
        ["predict", trained, "--data", choices, "--output", tmp_path / "p.json"],
        ["train", *quick, "--train_file", choices, "--output_dir", tmp_path / "m"],
    ):
        assert "the question has options, and a lxmert model cannot" in isvqa(*command).error
