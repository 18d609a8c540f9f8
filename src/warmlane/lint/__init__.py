"""Finds what keeps request bodies from being cached. Made for CI and for your own tests.

from warmlane.lint import lint

assert lint(first_request, second_request) == []
"""

from warmlane.lint.checks import lint
from warmlane.lint.finding import Finding

__all__ = ["Finding", "lint"]
