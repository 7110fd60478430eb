"""Which cases of a test run by default."""

import pytest


def full(*cases):
    """These cases of `parametrize` run only with --full. A tuple holds one value for each name."""
    return [
        pytest.param(*(case if isinstance(case, tuple) else [case]), marks=pytest.mark.full)
        for case in cases
    ]


def only(default, cases):
    """`cases` for `parametrize`, with all but those in `default` marked `full`."""
    return [
        pytest.param(
            *(case if isinstance(case, tuple) else (case,)),
            marks=() if case in default else pytest.mark.full,
        )
        for case in cases
    ]
