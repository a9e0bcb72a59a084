"""The probes of sets: which questions they take, what they change, and what they show."""

import pytest
from chat_mock import read_wall

from isvqa_hf import Example, audit
from isvqa_hf.auditing import probes
from isvqa_hf.auditing.probes import plan_probes
from isvqa_hf.data.sources import read_examples


@pytest.mark.parametrize(
    ("question", "answer", "can_reorder", "can_add"),
    [
        ("what is on the table?", "cup", True, True),
        ("is there a bus in any of the photos?", "yes", True, True),
        ("is there a bat in the photo with the car?", "yes", True, True),
        ("is there a bus in any of the photos?", "no", True, False),
        ("is the door open?", "yes", True, False),
        ("how many of the photos show a pizza?", "2", True, False),
        ("what is the largest object?", "bed", True, False),
        ("what is in this image?", "bed", True, False),
        ("what do all rooms have?", "bed", True, False),
        ("which photo shows a dog?", "2", False, False),
        ("which of the images is darker?", "2", False, False),
        ("what is in photo 2?", "cup", False, False),
        ("what does the front camera see?", "bus", False, False),
        ("is the second picture blurred?", "yes", False, False),
        ("what is <c1,CAM_BACK,10,20>?", "bus", False, False),
    ],
)
def test_which_questions_a_probe_takes(question, answer, can_reorder, can_add):
    example = Example("", question, ("a", "b"), (answer,))
    assert probes.names_a_photo(example) != can_reorder
    assert probes.survives_added_photos(example) == can_add


def test_options_that_refer_to_others_are_not_rotated():
    options = [("cat", "dog"), ("cat", "none of the above"), ("cat", "dog", "A and B"), ()]
    found = [probes.survives_rotation(Example("", "?", ("a",), options=own)) for own in options]
    assert found == [True, False, False, False]


def test_added_photos_are_others_whose_questions_are_about_other_things():
    things = ["sofa", "sofa", "oven", "bath", "desk", "sink"]
    examples = [
        Example("", f"what is on the {t}?", (f"{n}a", None, f"{n}b"), (f"x{n}",))
        for n, t in enumerate(things)
    ]
    examples.append(Example("", "what is lit?", ("copy",), ("lamp",)))
    plan = plan_probes(examples, {"copy": "0b"})
    assert plan["reordered"].examples[0].images == ("0b", None, "0a")
    own = examples[0].images
    first, middle, last = (
        plan[f"added_3_{name}"].examples[0].images for name in ("after", "around", "before")
    )
    assert first[:3] == middle[2:5] == last[3:] == own
    assert first[3:] == last[:3]
    assert set(first[3:]) < {"2a", "3a", "4a", "5a"}
    assert plan["added_1"].examples[0].images == first[:4]
    assert plan_probes(examples, {}, most=0).keys() == {"swapped"}
    assert len(plan_probes(examples, {}, most=2)["reordered"].positions) == 2


def test_a_system_that_reads_only_its_first_photo_is_shown_to(rooms):
    examples = [e for e in read_examples(rooms / "validation.csv") if "left" in e.question]
    shifts = audit(read_wall, examples).set_probes
    # The two walls have one colour in a third of the rooms.
    assert shifts["reordered"].changed.value == pytest.approx(200 / 3)
    assert shifts["reordered"].difference.value == pytest.approx(-200 / 3)
    assert (shifts["added_1"].changed.value, shifts["added_3_after"].after.value) == (0, 100)
    assert shifts["added_3_before"].after.value < 50
