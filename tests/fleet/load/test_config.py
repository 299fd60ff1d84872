import pytest
from pydantic import ValidationError

from fleet.config.load import Load

URL = {"prometheus": "http://127.0.0.1:9090/"}


def test_defaults_are_safe():
    load = Load.model_validate(URL | {"extender": {}})
    assert (load.prometheus, load.window, load.strict) == ("http://127.0.0.1:9090", 600, False)
    assert load.extender.address.loopback


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "say where load is read"),
        ({"prometheus": "prometheus:9090"}, "not a URL"),
        ({"prometheus": "http://me:secret@127.0.0.1"}, "token_file"),
        (URL | {"source": "metrics-server"}, "no use with source"),
        (URL | {"ca_file": "ca.crt"}, "without TLS"),
        (URL | {"window": "1s"}, "10s to 1h"),
        (URL | {"cpu": "70"}, "not a percentage"),
        (URL | {"strict": True, "mode": "soft"}, "strict needs"),
        (URL | {"strict": True, "taints": False}, "strict needs"),
        (URL | {"extender": {"cpu_weight": 0, "memory_weight": 0}}, "both 0"),
        (URL | {"crane": {"timezone": "Mars/Olympus"}}, "not a time zone"),
        (URL | {"crane": {"timezone": "Europe"}}, "not a time zone"),
    ],
)
def test_mistakes_are_named(keys, message):
    with pytest.raises(ValidationError, match=message):
        Load.model_validate(keys)
