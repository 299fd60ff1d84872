from collections import defaultdict

import pytest
import yaml
from click.testing import CliRunner

from fleet.catalog.price_table import PriceTable, built_in, from_csv
from fleet.catalog.prices import PriceList
from fleet.config.machines import Prices
from fleet.core.machine_types import parse_type
from sandbox.emulator import Reply
from spillway.cli import main
from spillway.public_prices import rates_in

NAMES = [
    *(f"{family}-{kind}-8" for family in ("e2", "n2", "c4") for kind in ("standard", "highmem")),
    *["c4-standard-8-lssd", "t2d-standard-4", "f1-micro", "g2-standard-4", "g2-standard-8", "g4-standard-24"],
    *["a2-highgpu-1g", "a2-megagpu-16g", "a2-ultragpu-2g", "a3-highgpu-8g"],
]
REGIONS = ("us-central1", "europe-west4")


def price(table, name, region, spot):
    return PriceList(table, Prices(), region, spot).vm(parse_type(name)).dollars


def public_file(times):
    """A file of the public table's shape, dated 2099-01-01, at so many times the built-in prices."""
    instances, storage = {"tpu7x-standard-1t": {"cpu": 56, "ram": 240}}, defaultdict(lambda: {"cost": {}})
    for of in map(parse_type, NAMES):
        cost = {
            region: {
                key: times * price(built_in(), of.name, region, key != "hour")
                for key in ("hour", "hour_spot")
            }
            for region in REGIONS
        }
        instances[of.name] = {
            "cpu": of.cpus,
            "ram": of.memory_mib / 1024,
            "local-ssd": of.local_ssd_gib,
            "cost": cost,
        }
    for name, item in (("local", "local-ssd"), ("local-c4", "c4/local-ssd")):
        for region in REGIONS:
            rate = built_in().rates[region, item]
            storage[name]["cost"][region] = {"month": times * rate.on_demand, "month_spot": times * rate.spot}
    return {"about": {"timestamp": 4070908800}, "compute": {"instance": instances, "storage": dict(storage)}}


@pytest.fixture
def renew(tmp_path):
    def run(*words):
        run.output.write_text("untouched")
        return CliRunner().invoke(
            main, ["renew-prices", "-o", *map(str, (run.output, *words))], catch_exceptions=False
        )

    run.output = tmp_path / "prices.csv"
    return run


def test_rates_from_the_public_table_give_back_each_types_price(renew, tmp_path, monkeypatch):
    small, expected = PriceTable(rates_in(public_file(1))), public_file(1.5)
    monkeypatch.setattr("fleet.catalog.price_table.built_in", lambda: small)
    (tmp_path / "pricing.yml").write_text(yaml.safe_dump(expected))
    assert "in 2 regions, and 0 kept" in renew("--from", tmp_path / "pricing.yml").stdout
    table = from_csv(renew.output.read_text())
    assert {rate.source.date for rate in table.rates.values()} == {"2099-01-01"}
    for name in NAMES:
        for region, cost in expected["compute"]["instance"][name]["cost"].items():
            ours = {key: price(table, name, region, key != "hour") for key in cost}
            assert ours == pytest.approx(cost, rel=1e-3), name


def test_the_catalog_renews_what_it_has_and_the_rest_keeps_its_date(renew, catalog):
    assert renew("--endpoint", catalog.url).exit_code == 0
    first, old = renew.output.read_text(), built_in().rates
    rates = from_csv(first).rates
    assert rates["asia-east1", "c3d/cpu"][:2] == pytest.approx(
        [1.25 * usd for usd in old["asia-east1", "c3d/cpu"][:2]], rel=1e-4
    )
    assert rates["us-east1", "nvidia-tesla-v100"] == old["us-east1", "nvidia-tesla-v100"]
    catalog.skus.reverse()
    renew("--endpoint", catalog.url)
    assert renew.output.read_text() == first


def test_a_catalog_that_breaks_off_writes_nothing(renew, catalog):
    catalog.replies = {1: Reply(503)}
    result = renew("--endpoint", catalog.url)
    assert (result.exit_code, renew.output.read_text()) == (1, "untouched")
    assert "HTTP 503" in result.stderr


def test_a_failed_write_leaves_the_old_table(renew, catalog, monkeypatch):
    def disk_full(path, text):
        path.write_bytes(text[:9].encode())
        if len(text) > 9:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr("pathlib.Path.write_text", disk_full)
    result = renew("--endpoint", catalog.url)
    assert (result.exit_code, "No space left" in result.stderr) == (1, True)
    assert [path.read_text() for path in renew.output.parent.iterdir()] == ["untouched"]


def test_a_blank_endpoint_does_not_mean_google(renew, catalog):
    assert renew("--endpoint", "").exit_code == 2


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("a: [", "not YAML"),
        ("pools: []", "not google-cloud-pricing-cost-calculator's"),
        ("[" * 21 + "]" * 21, "20 levels"),
        ("a: &a b\nc: *a", "aliases"),
        (" " * (33 << 20), "larger than 32 MiB"),
        (yaml.safe_dump(public_file(1)), "believable prices for only"),
        (yaml.safe_dump(public_file(1e-300)), "believable prices for only"),
        (yaml.safe_dump(public_file(1e300)), "believable prices for only"),
    ],
    ids=lambda each: each[:12],
)
def test_a_wrong_or_partial_file_is_refused_and_writes_nothing(renew, tmp_path, text, why):
    (tmp_path / "pricing.yml").write_text(text)
    result = renew("--from", tmp_path / "pricing.yml")
    assert (result.exit_code, renew.output.read_text()) == (1, "untouched")
    assert why in result.stderr
