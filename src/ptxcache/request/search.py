"""The include path of a compile."""

from __future__ import annotations

import os
from collections.abc import Iterable

from ..base.files import PathLike, absolute
from .options import Flags

# The kinds of root. The letters are stored in entries and recordings.
SOURCE_DIR = "q"  # the source's own directory, searched for quoted includes
PRE_INCLUDE_DIR = "p"  # the directory of a file given to -include; not searched
INCLUDE_DIR = "I"
SYSTEM_DIR = "s"
SPELLED_DIR = "a"  # the directory of a header that the source includes by its full path; not searched
# The directory in which a framework's NVRTC looks first for the source's quoted includes. It is always the last root.
WORKING_DIR = "w"
# The kinds of root that are not on the general include path.
NOT_SEARCHED = PRE_INCLUDE_DIR + SPELLED_DIR + WORKING_DIR
# Used in place of a root's index when a name is absolute or, for a pre-include, is looked up on the include path.
NO_ROOT = -1


class Search:
    """Where a compile looks for headers: absolute directories (roots) in order, and a letter for the kind of each.

    Everything else refers to a root by its number, so that nothing stored says where a checkout is.
    """

    __slots__ = ("kinds", "pre_includes", "roots")

    def __init__(self, kinds: str, roots: list[str], pre_includes: list[tuple[int, str]]) -> None:
        self.kinds = kinds
        self.roots = roots
        self.pre_includes = pre_includes  # (root, name)

    @classmethod
    def of(cls, source_dir: str | None, include_dirs: Iterable[PathLike], flags: Flags) -> Search:
        found = [] if source_dir is None else [(SOURCE_DIR, source_dir)]
        pre_includes = []
        for path in flags.pre_includes:
            if os.path.isabs(path) or os.path.isfile(path):
                directory, name = os.path.split(absolute(path))
                pre_includes.append((len(found), name))
                found.append((PRE_INCLUDE_DIR, directory))
            else:
                pre_includes.append((NO_ROOT, path))
        found += [(INCLUDE_DIR, absolute(path)) for path in (*include_dirs, *flags.include_dirs)]
        found += [(SYSTEM_DIR, absolute(path)) for path in flags.system_dirs]
        return cls("".join([kind for kind, _ in found]), [root for _, root in found], pre_includes)

    def directories(self, kinds: str) -> list[str]:
        return [root for kind, root in zip(self.kinds, self.roots, strict=True) if kind in kinds]

    def anchors(self) -> dict[str, str]:
        """The roots by their anchors, the names that entries use for them. `I1` is the second include directory."""
        numbered = enumerate(zip(self.kinds, self.roots, strict=True))
        return {f"{kind}{self.kinds.count(kind, 0, place)}": root for place, (kind, root) in numbered}

    def path(self, root: int, name: str) -> str:
        return name if root == NO_ROOT else os.path.join(self.roots[root], name)

    def pre_include_paths(self) -> list[str]:
        return [self.path(root, name) for root, name in self.pre_includes]

    def with_working_dir(self, folder: str) -> Search:
        return Search(self.kinds + WORKING_DIR, [*self.roots, folder], self.pre_includes)

    def with_spelled_dirs(self, folders: list[str]) -> Search:
        """A copy whose SPELLED_DIR roots are replaced by `folders`."""
        others = [pair for pair in zip(self.kinds, self.roots, strict=True) if pair[0] != SPELLED_DIR]
        place = len(others) - self.kinds.count(WORKING_DIR)
        others[place:place] = [(SPELLED_DIR, folder) for folder in folders]
        return Search("".join(kind for kind, _ in others), [root for _, root in others], self.pre_includes)

    def moved(self, roots: list[str]) -> Search:
        return Search(self.kinds, roots, self.pre_includes)


NOWHERE = Search("", [], [])
