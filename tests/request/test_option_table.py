"""Each row of the option table, against nvcc's own help."""

import re

from support import execute, needs, tool

from ptxcache.request.option_table import OPTIONS, SPELLINGS


def test_no_two_rows_share_a_spelling():
    assert all(SPELLINGS[f"-{alias}"] is option for option in OPTIONS for alias in (option.name[1:], *option.aliases))


@needs("nvcc")
def test_spellings_and_values_are_nvccs():
    text = execute([tool("nvcc").path, "--help"]).stdout
    listed = re.findall(r"(?m)^(--[\w-]+)( [<{]\S+.*?)? +\((-[\w-]+)\)", text)
    known = [(long, bool(value), short) for long, value, short in listed if short in SPELLINGS]
    assert len(known) > 50
    for long, takes_value, short in known:
        assert SPELLINGS.get(long) is SPELLINGS[short], long
        assert SPELLINGS[short].takes_value or not takes_value, long  # for a few, the help leaves the value out
