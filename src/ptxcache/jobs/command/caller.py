"""What a compiler would have inherited from whoever started the command."""

from __future__ import annotations

import os
from collections.abc import Callable

from ...base.keys import digest

# What gcc and nvcc word their messages by.
_LOCALE = (("LC_ALL", "LC_CTYPE", "LANG"), ("LC_ALL", "LC_MESSAGES", "LANG"), ("LANGUAGE",), ("LOCPATH",))
_APPEARANCE = ("GCC_COLORS", "GCC_URLS", "TERM_URLS", "COLUMNS")
_TERMINAL = ("TERM", "COLORTERM")


class Caller:
    def __init__(
        self, name: str | None = None, ignored: tuple[str, ...] = (), on_taken: Callable[[], object] = lambda: None
    ) -> None:
        self.name = name  # the compiler's `argv[0]`
        # Python ignores SIGPIPE and SIGXFSZ. These are the names of those that the caller ignored too.
        self.ignored = ignored
        self.on_taken = on_taken  # to be called once the command must not be run a second time


def wording() -> str:
    """A digest of all that decides how this process's messages would look."""
    locale = [next(filter(None, map(os.environ.get, names)), "") for names in _LOCALE]
    terminals = [descriptor for descriptor in (1, 2) if os.isatty(descriptor)]
    widths = [os.get_terminal_size(descriptor).columns for descriptor in terminals]
    variables = [os.environ.get(name) for name in (*_APPEARANCE, *(_TERMINAL if terminals else ()))]
    return digest(ascii([locale, terminals, widths, variables]).encode())[:16]
