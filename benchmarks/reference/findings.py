"""What the judge reports."""

from dataclasses import dataclass

WORSE = "worse"
AS_STOCK = "as-stock"
"""Harm that stock's rule does too."""
BY_RULE = "by-rule"
"""A node that outlasts stock's rule for a reason that the user can see by name."""


@dataclass(frozen=True, order=True)
class Finding:
    at: float
    kind: str
    subject: str
    detail: str
    standing: str = WORSE
