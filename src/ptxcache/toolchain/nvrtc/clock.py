"""Whether a compile uses the date or the time.

NVRTC reads the clock in every compile, so watching it does not tell. Only the preprocessed source does.
"""

from __future__ import annotations

import re
from collections.abc import Callable

from ...watching.trace import CLOCK, Trace
from ..backend import Compiled
from .texts import Text

# We preprocess if a word is the name of a date or time macro, or could be token-pasted into one.
_START_OF_A_CLOCK_MACRO = re.compile(rb"_(?<!\w_)(?:_(?:T|TI|TIM|D|DA|DAT|(?:TIME|DATE)_?_?)?)?\b")
_TIME_OR_DATE = re.compile(rb'"(?:\d\d:\d\d:\d\d|[A-Z][a-z]{2} [ \d]\d \d{4})\\?"')


def note_clock(result: Compiled, texts: dict[str, Text], preprocess: Callable[[], bytes | None], trace: Trace) -> None:
    may_use = (text for text in texts.values() if _START_OF_A_CLOCK_MACRO.search(text.data))
    if any(_START_OF_A_CLOCK_MACRO.search(text.code) for text in may_use):
        output = preprocess()
        if output is None or _TIME_OR_DATE.search(output):
            trace.add(CLOCK)
        else:
            result.preprocessed = [output]
