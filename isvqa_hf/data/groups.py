"""Which questions belong together, so that a split must not part them."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

from scipy.cluster.hierarchy import DisjointSet

from isvqa_hf.data.image_sets import group_key, keys_at_hand, without_blanks
from isvqa_hf.data.near_copies import near_copies
from isvqa_hf.records import Example

_LARGEST_SHARE = 0.25  # Of the sets, in a group that only likeness holds together.


def groups_of(
    examples: Sequence[Example], keys: Mapping[str, str] | None = None, by_photo_only: bool = False
) -> list[int]:
    """A number for each example, from 0 in order of appearance.

    It is equal where examples are linked by their `group`, a shared photo or a near copy of one.
    `keys` maps each path to its content's key, and is found from the photos if it is not given.
    A photo that has no key is not opened. `by_photo_only` links by shared photos alone, as
    checkpoints of format version 3 were split.
    """
    keys = keys_at_hand(examples) if keys is None else keys
    keys = {path: keys.get(path, path) for e in examples for path in e.images if path}
    telling = without_blanks(examples, keys)
    sets = [
        (e.images, group_key(e)) if any(e.images) else ((), group_key(e) or n)
        for n, e in enumerate(examples)
    ]
    linked = DisjointSet(sets)
    first_with: dict[object, object] = {}
    for own in list(linked):
        paths = [path for path in own[0] if path]
        ties = [telling[path] for path in paths if path in telling] or map(keys.get, paths)
        for tie in filter(None, [*ties, None if by_photo_only and paths else own[1]]):
            linked.merge(own, first_with.setdefault(tie, own))

    # Chance likenesses could chain sets of many photos into one group.
    largest = max(_LARGEST_SHARE * len(linked), 2)
    for pair in [] if by_photo_only else near_copies(examples, telling):
        first, second = map(first_with.get, pair)
        if linked.subset_size(first) + linked.subset_size(second) <= largest:
            linked.merge(first, second)
    numbers: dict[object, int] = {}
    return [numbers.setdefault(linked[own], len(numbers)) for own in sets]


def members_of(groups: Sequence[Hashable]) -> list[list[int]]:
    """The positions in each group."""
    members = defaultdict(list)
    for position, group in enumerate(groups):
        members[group].append(position)
    return list(members.values())


def near_copy_keys(examples: Sequence[Example], keys: Mapping[str, str]) -> dict[str, str]:
    """`keys`, with one key for the near copies of a photo."""
    linked = DisjointSet(keys.values())
    for pair in near_copies(examples, keys):
        linked.merge(*pair)
    return {path: linked[key] for path, key in keys.items()}
