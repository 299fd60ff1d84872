import google.auth
import pytest
from google.auth.exceptions import DefaultCredentialsError

from fleet.catalog.price_table import built_in
from provider import billing
from provider.billing import PriceUpdater
from sandbox.emulator import Reply, instance_template
from tests.provider.prices.catalog import skus
from tests.provider.rig import A, B, Rig, config_of, elastic

DOHA = "me-central1-a/far"
POOLS = elastic("burst", A), elastic("own", B, price=0.5), elastic("far", DOHA)


@pytest.fixture
def rig(catalog):
    rig = Rig()
    for mig in (A, B, DOHA):
        rig.cloud.add_mig(mig, instance_template("n2-standard-4", spot=True))
    rig.settings = {"gce": {"endpoint": catalog.url}}
    rig.updater = PriceUpdater(rig.start(*POOLS, settings=rig.settings))
    rig.listed = prices(rig)
    return rig


def prices(rig):
    return [group.machine.price for group in rig.provider.groups()]


def after(rig, seconds):
    """Each group's price over its built-in one."""
    rig.now += seconds
    rig.updater.step()
    rig.provider.step()
    return [round(price / listed, 4) for price, listed in zip(prices(rig), rig.listed, strict=True)]


def test_groups_are_repriced_daily_and_a_pools_own_price_stays(rig, catalog):
    assert rig.listed[0] != rig.listed[2]
    assert after(rig, 0) == [1.25, 1, 1.25]
    catalog.skus, asked = skus(0.8), catalog.asked
    assert (after(rig, 23 * 3600), catalog.asked) == ([1.25, 1, 1.25], asked)
    assert after(rig, 3600) == [0.8, 1, 0.8]
    assert rig.group(A).machine.price_sources == {("catalog", "2027-01-16")}


def test_a_failure_keeps_the_last_prices_and_is_tried_again_in_an_hour(rig, catalog):
    after(rig, 0)
    catalog.skus, catalog.replies = skus(0.8), {0: Reply(503)}
    assert after(rig, 86400) == [1.25, 1, 1.25]
    catalog.replies = {}
    assert after(rig, 3599) == [1.25, 1, 1.25]
    assert (after(rig, 1), rig.updater.error) == ([0.8, 1, 0.8], "")


@pytest.mark.parametrize(
    ("replies", "why"),
    [
        ({0: Reply(403, b"{}")}, "enable cloudbilling.googleapis.com"),
        ({1: Reply(500)}, "HTTP 500"),
        ({1: Reply(0)}, "no usable reply"),
        ({0: Reply(200, b"<html>")}, "no usable reply"),
        ({0: Reply(200, b'{"skus": [{"description": 7}]}')}, "no usable reply"),
        ({0: Reply(200, b'{"x":' + b"[" * 100_000)}, "no usable reply"),
        ({1: Reply(200, b"{}")}, "believable prices for only"),
        ({0: Reply(200, b'{"nextPageToken": "0"}')}, "more than 100 pages"),
        ({0: Reply(200, b" " * (33 << 20))}, "larger than 32 MiB"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_broken_or_partial_catalog_leaves_the_built_in_prices_and_no_notice(rig, catalog, replies, why):
    catalog.replies = replies
    assert after(rig, 0) == [1, 1, 1]
    assert why in rig.updater.error
    assert not rig.provider.notices()


@pytest.mark.parametrize("times", [0, 0.001, 100])
def test_absurd_prices_are_refused(rig, catalog, times):
    catalog.skus = skus(times)
    assert after(rig, 0) == [1, 1, 1]
    assert "believable prices for only" in rig.updater.error


def test_turning_the_catalog_off_restores_the_built_in_prices(rig, catalog):
    after(rig, 0)
    asked = catalog.asked
    rig.provider.reconfigure(config_of(*POOLS, prices={"catalog": False}, **rig.settings))
    assert (after(rig, 86400), catalog.asked) == ([1, 1, 1], asked)
    assert rig.provider.prices is built_in()


def test_missing_credentials_are_a_reason_and_no_crash(monkeypatch):
    def missing(**_):
        raise DefaultCredentialsError("None were found. See the manual.")

    monkeypatch.setattr(google.auth, "default", missing)
    with pytest.raises(ValueError, match=r"credentials do not work: None were found$"):
        billing.read_rates(None, 0)


def test_without_an_endpoint_the_default_credentials_sign_each_page(catalog, monkeypatch):
    signed = []

    class Credentials:
        def before_request(self, request, method, url, headers):
            signed.append(url)

    monkeypatch.setattr(billing, "GOOGLE", catalog.url)
    monkeypatch.setattr(google.auth, "default", lambda scopes: (Credentials(), "acme"))
    assert billing.read_rates(None, 0)["us-central1", "pd-ssd"].on_demand == pytest.approx(0.17 * 1.25)
    assert len(signed) == catalog.asked > 1
