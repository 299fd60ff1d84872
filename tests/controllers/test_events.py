"""What the Events say. test_writers.py posts them to a real API server."""

from collections import Counter
from types import SimpleNamespace

import pytest

from controllers.events import REPEAT, Recorder, news, pod_news
from fleet.model.reasons import Notice
from fleet.plan import Plan
from testkit.builders import S, World, pod, template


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


def test_a_pods_event_is_posted_again_when_the_reason_changes_and_before_it_expires():
    posted, each = [], pod(template(12, namespace="shop"))
    recorder = Recorder(SimpleNamespace(create=lambda *call: posted.append(call)), Counter())
    for now in range(0, int(REPEAT) + 200, 100):
        recorder.tell(pod_news([(each, "banned" if now < 500 else "too large")], now), now)
    assert [event["message"].rpartition(". ")[2] for _, event in posted] == ["banned", *["too large"] * 2]
    path, event = posted[0]
    assert (path, event["involvedObject"]["uid"]) == ("/api/v1/namespaces/shop/events", each.uid)
