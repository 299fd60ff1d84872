"""What the Events say. test_writers.py posts them to a real API server."""

import pytest

from controllers.events import news
from fleet.model.reasons import Notice
from fleet.plan import Plan
from testkit.builders import S, World


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("banned", "Banned"),
        ("template-mismatch", "TemplateMismatch"),
        ("price_estimated", "PriceEstimated"),
        ("HeadroomGaveWay", "HeadroomGaveWay"),
    ],
)
def test_a_reason_is_in_camel_case_however_its_code_is_spelled(code, reason):
    (told,) = news(World().pool("s", S).snapshot(0), Plan(), [Notice(code, "subject", "message")])
    assert (told.code, told.reason) == (code, reason)
