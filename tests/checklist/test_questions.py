"""A model's checklist, and the file in which a person writes one."""

import pytest

from isvqa_hf.checklist.questions import Checklist
from isvqa_hf.errors import IsvqaError
from isvqa_hf.kinds import YES_NO, Kind
from isvqa_hf.records import Example

GRAMS = Kind("amount", unit="g")


def asked(question, labels, kind=None):
    return [Example("", question, (str(n),), (a,), kind=kind) for n, a in enumerate(labels)]


def test_a_checklist_is_saved_and_gives_its_kinds_to_new_data(tmp_path):
    stray = asked("Is it dyr?", ["yes"])
    checklist = Checklist.of(
        asked("Dry?", ["yes", "no"] * 10) + stray + asked("Weight (g)?", "12" * 10)
    )
    assert checklist == Checklist(
        ["Dry?", "Weight (g)?"], {"dry": YES_NO, "weight (g)": GRAMS}, (1,)
    )
    assert Checklist.read(tmp_path) is None
    checklist.write(tmp_path)
    assert Checklist.read(tmp_path) == checklist
    assert [e.kind for e in checklist.applied_to(asked("DRY", ["no"]) + stray)] == [YES_NO, None]


def test_free_wording_is_no_checklist_and_a_released_list_opens(tmp_path):
    examples = [Example("", f"What is by box {n}?", (str(n),), ("x",)) for n in range(20)]
    checklist = Checklist.of(examples)
    assert (checklist.is_fixed, len(checklist.questions)) == (False, 8)
    (tmp_path / "known_questions.json").write_text('["Why?"]')
    assert Checklist.read(tmp_path) == Checklist(["Why?"], is_fixed=False)


def test_a_file_of_questions(tmp_path):
    path = tmp_path / "q.txt"
    path.write_text('# Shed\n1. Dry?\n"Mass, roughly [number: g]",,\n- dry ? [yes | no]\n')
    assert Checklist.from_file(path) == Checklist(
        ["Dry?", "Mass, roughly?"], {"dry": YES_NO, "mass, roughly": GRAMS}
    )
    path.write_text("Dry? [yes | no]\nDry? [number]")
    with pytest.raises(IsvqaError, match=r"line 2: an earlier line gives it \[yes \| no\]"):
        Checklist.from_file(path)


def test_training_on_keeps_the_earlier_questions_and_answers():
    earlier = Checklist(["Fruit?"], {"fruit": Kind("list", ("fig", "pear"))}, (2,))
    later = Checklist.of(asked("Dry?", ["no", "yes"]) + asked("fruit", ["Fig", "plum"]), earlier)
    kinds = {"dry": YES_NO, "fruit": Kind("list", ("fig", "pear", "plum"))}
    assert later == Checklist(["Fruit?", "Dry?"], kinds, (1, 2))
    written = Kind("list", ("fig", "date"))
    assert Checklist.of(asked("Fruit?", ["fig"], written), earlier).kind_of("Fruit?") == written


@pytest.mark.parametrize(
    "content",
    [
        "Is it open?\nHow many, roughly?",
        "\ufeff# Rooms\r\n\r\n1. Is it  open?\r\n2) How many, roughly?\r\nis it open?\r\n",
        'Is it open?,\n"How many, roughly?",\n,\n',
        "- Is it open\n- How many, roughly.",
    ],
)
def test_questions_as_people_write_them(content, tmp_path):
    (tmp_path / "q").write_bytes(content.encode())
    assert Checklist.from_file(tmp_path / "q").questions == ["Is it open?", "How many, roughly?"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Rooms\nIs it open?", "line 1: 'Rooms' has no question mark"),
        ("# Rooms", "has 0 questions"),
        ("\n".join(f"{n}?" for n in range(501)), "has 501 questions"),
    ],
)
def test_a_title_or_no_question_gets_a_message(content, message, tmp_path):
    (tmp_path / "q").write_text(content)
    with pytest.raises(IsvqaError, match=message):
        Checklist.from_file(tmp_path / "q")
