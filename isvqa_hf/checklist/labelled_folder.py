"""Which row of the label files is about which set. Answers follow the photos, not their names."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from isvqa_hf.checklist.folder import PhotoFolder, PhotoSet
from isvqa_hf.checklist.label_files import GROUP, PHOTOS, LabelFiles, Row
from isvqa_hf.data.groups import groups_of
from isvqa_hf.data.photo_paths import file_and_page
from isvqa_hf.data.photos import keys_by_content
from isvqa_hf.data.reading import Problems
from isvqa_hf.data.tables.journal import content_of
from isvqa_hf.data.tables.writer import images_cell
from isvqa_hf.errors import IsvqaError
from isvqa_hf.records import Example


class LabelledFolder:
    """Sets go by name. Those that cannot be read are only in `problems`."""

    def __init__(self, photos: Path, name_pattern: str | None, files: LabelFiles) -> None:
        self.files, self._photos, self._name_pattern = files, photos, name_pattern
        self.problems: dict[str, str] = {}  # Why each set that is left out is so.
        self._gone = 0
        self.scan()
        if not self.contents:
            raise IsvqaError(f"{photos}: no set can be read. {next(iter(self.problems.values()))}")

    def scan(self) -> None:
        """Find the sets again. Photos whose files are unchanged are not hashed again."""
        folder, problems = PhotoFolder.read(self._photos, self._name_pattern), Problems()
        sets = [found for found in folder.sets.values() if not found.problem]
        self._stamps = {found.name: _stamp(found) for found in sets}
        keys = keys_by_content({p: own.name for own in sets for p in own.photos if p}, problems)
        left_out = {n: f"{n}: {own.problem}" for n, own in folder.sets.items() if own.problem}
        left_out |= {problem.place: problem.message for problem in problems.errors}
        if new := [why for name, why in left_out.items() if name not in self.problems]:
            self.files.notify(f"Sets that are left out: {len(left_out):,}. {new[0]}")
        self.folder, self.problems = folder, left_out
        self.contents = {  # The fingerprint of each set's photos.
            own.name: content_of([keys[p] for p in own.photos if p])
            for own in sets
            if own.name not in left_out
        }
        with self.files.lock:
            self.files.refresh()
            self._attach()
        asked = [
            Example(name, "", own.photos, group=own.group or self.row(name).cells.get(GROUP))
            for name, own in folder.sets.items()
            if name in self.contents
        ]
        self.groups = dict(zip(self.contents, groups_of(asked, keys), strict=True))

    def look_at(self, name: str) -> bool:
        """Whether the set is still there. If its files have changed, all sets are found again."""
        if name in self._stamps and _stamp(self.folder.sets[name]) != self._stamps[name]:
            self.scan()
        return name in self.contents

    @contextmanager
    def up_to_date(self) -> Iterator[None]:
        """Meanwhile the rows are those on disk, and no other `isvqa label` changes them."""
        with self.files.lock:
            self.files.refresh()
            if self.files.changes != self._changes:
                self._attach()
            yield

    def row(self, name: str) -> Row:
        """An empty one if nothing was decided about these photos."""
        return self.files.rows[self._numbers[name]] if name in self._numbers else Row()

    def rows(self) -> dict[str, Row]:
        """Of the sets that have one, in the order in which they were first saved."""
        return {name: self.files.rows[number] for name, number in self._numbers.items()}

    def former_row(self, name: str) -> Row:
        """One that was deleted, or was about the photos that had this name before."""
        return self._former.get(name, Row())

    def save(self, name: str, row: Row) -> None:
        [saved] = self.files.record([self._placed(row, name, is_there=bool(row.number))])
        self._numbers[name], self._changes = saved.number, self.files.changes

    def _placed(self, row: Row, name: str, is_there: bool) -> Row:
        found, folder = self.folder.sets[name], self.files.paths[0].parent
        cells = {GROUP: found.group} if found.group else {}
        if not is_there:
            cells[PHOTOS] = images_cell(found.paths, folder)
        return replace(row.with_cells(cells), content=self.contents[name], absence="")

    def _attach(self) -> None:
        rows = sorted(self.files.rows.values(), key=lambda row: (bool(row.absence), -row.number))
        placed: dict[str, Row] = {}
        loose: list[tuple[Row, str | None]] = []  # Each with the set that has its place now.
        for row, paths in zip(rows, self.files.photo_paths(rows), strict=True):
            at = next(filter(None, map(self.folder.set_at, paths)), None)
            name = at.name if at and at.name in self.contents else None
            is_whole = all(os.path.exists(file_and_page(path)[0]) for path in paths)
            is_same = row.content == self.contents.get(name or "") or not (
                row.content or row.absence
            )
            if name and is_same and name not in placed and row.absence != "deleted":
                placed[name] = self._placed(row, name, is_there=is_whole)
            elif name or row.absence or not is_whole:
                loose.append((row, name))

        free = defaultdict(list)
        for name in reversed(self.contents):
            if name not in placed:
                free[self.contents[name]].append(name)
        self._former: dict[str, Row] = {}
        moved, set_aside, gone = 0, [], []
        for row, name in loose:
            if free[row.content] and row.absence != "deleted":
                new_name = free[row.content].pop()
                placed[new_name] = self._placed(row, new_name, is_there=False)
                moved += 1
            elif name:
                self._former.setdefault(name, replace(row, absence=row.absence or "other photos"))
                set_aside += [] if row.absence else [replace(row, absence="other photos")]
            elif not row.absence:
                gone.append(row.cells[PHOTOS])

        changed = [row for row in placed.values() if row != self.files.rows[row.number]]
        self.files.record(changed + set_aside)
        in_order = sorted(placed.items(), key=lambda item: item[1].number)
        self._numbers = {name: row.number for name, row in in_order}
        self._changes = self.files.changes
        self._report(moved, len(set_aside), gone)

    def _report(self, moved: int, set_aside: int, gone: list[str]) -> None:
        if moved:
            self.files.notify(f"Sets that were renamed: {moved:,}. Their answers went with them.")
        if set_aside:
            self.files.notify(
                f"Sets whose photos changed after they were labelled: {set_aside:,}. Their answers "
                "are out of the label files, and the sets come back to be checked."
            )
        if len(gone) > self._gone:
            self.files.notify(
                f"Rows whose photos are gone: {len(gone):,}, such as {gone[0]}. Before you train, "
                "bring the photos back or empty those answers."
            )
        self._gone = len(gone)


def _stamp(found: PhotoSet) -> list[object]:
    """It changes when a photo does, or when one is added to the set's subfolder."""
    files = (file_and_page(path)[0] for path in (*found.photos, *found.paths) if path)
    statuses = map(os.stat, filter(os.path.exists, files))
    return [(own.st_ino, own.st_size, own.st_mtime_ns, own.st_ctime_ns) for own in statuses]
