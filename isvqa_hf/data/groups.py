"""Which questions belong together, so that a split must not part them."""

from collections.abc import Hashable, Mapping, Sequence

from scipy.cluster.hierarchy import DisjointSet

from isvqa_hf.data.image_sets import keys_at_hand, without_blanks
from isvqa_hf.records import Example


def groups_of(examples: Sequence[Example], keys: Mapping[str, str] | None = None) -> list[int]:
    """A number for each example, from 0 in order of appearance.

    It is equal where examples are linked by their `group`, a shared photo or a near copy of one.
    `keys` maps each path to its content's key, and is found from the photos if it is not given.
    """
    keys = keys_at_hand(examples) if keys is None else keys
    telling = without_blanks(examples, keys)
    linked = DisjointSet()
    firsts = []
    for position, example in enumerate(examples):
        paths = [path for path in example.images if path]
        ties: list[Hashable] = [telling[path] for path in paths if path in telling]
        ties = ties or [keys.get(path, path) for path in paths] or [position]
        ties += [("group", example.group)] if example.group else []
        for tie in ties:
            linked.add(tie)
            linked.merge(ties[0], tie)
        firsts.append(ties[0])
    numbers: dict[Hashable, int] = {}
    return [numbers.setdefault(linked[first], len(numbers)) for first in firsts]
