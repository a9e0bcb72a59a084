import pytest
from hypothesis import given
from hypothesis import strategies as st

from isvqa_hf import Example, IsvqaError
from isvqa_hf.data.splits import hold_out, swap_image_sets


def examples_of(sets):
    return [Example(str(number), "q", tuple(images)) for number, images in enumerate(sets)]


_SETS = st.lists(st.lists(st.integers(0, 40).map(str), min_size=1, max_size=3), min_size=1)


@given(_SETS, st.floats(0.01, 0.99), st.integers())
def test_no_photo_lands_on_both_sides(sets, fraction, seed):
    examples = examples_of([*sets, ["99"]])
    # "3" and "23" are copies of one photo.
    keys = {path: str(int(path) % 20) for images in sets for path in images} | {"99": "alone"}
    training, validation = hold_out(examples, keys, fraction, seed)
    first, second = ({keys[p] for e in part for p in e.images} for part in (training, validation))
    assert first
    assert second
    assert not first & second
    assert sorted(training + validation, key=lambda e: int(e.question_id)) == examples


def test_held_out_share_and_seed():
    examples = examples_of([str(number // 2)] for number in range(200))
    keys = {str(number): str(number) for number in range(100)}
    validation = hold_out(examples, keys, 0.1, seed=1)[1]
    assert len(validation) == 20
    assert validation == hold_out(examples, keys, 0.1, seed=1)[1]
    assert validation != hold_out(examples, keys, 0.1, seed=2)[1]


def test_one_chain_of_sets_cannot_be_split():
    with pytest.raises(IsvqaError, match="--validation_file"):
        hold_out(examples_of(["ab", "bc", "cd"]), {name: name for name in "abcd"}, 0.1, 0)


@given(_SETS)
def test_swapping_leaves_no_question_its_own_set(sets):
    examples = examples_of([*sets, ["99"]])
    swapped = swap_image_sets(examples)
    assert all(new.images != old.images for new, old in zip(swapped, examples, strict=True))
    assert {example.images for example in swapped} == {example.images for example in examples}
