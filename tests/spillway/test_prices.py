import json
import re

import pytest

from sandbox.emulator import instance_template
from tests.provider.prices.catalog import Catalog


def test_status_says_which_prices_are_in_use_and_a_slow_catalog_delays_nothing(install, emulator, spillway):
    catalog = Catalog(emulator)
    catalog.open.clear()
    install.serve()
    result = spillway("status")
    line = r"Prices +built-in list prices of 20\d\d-\d\d-\d\d \(.+\) in 1 group; your own in 2 groups"
    assert (result.exit_code, bool(re.search(line, result.stdout))) == (0, True)
    before = install.status()["bill"]["fixed"]

    catalog.open.set()
    install.until(lambda: install.status()["bill"]["fixed"] == pytest.approx(1.25 * before, rel=1e-3))
    assert re.search(r"the Cloud Billing Catalog's of \S+ \(today\)", spillway("status").stdout)
    fresh, own = json.loads(spillway("status", "--json").stdout)["prices"]["sources"]
    assert (fresh["name"], fresh["groups"], fresh["age"] < 87_000) == (
        "catalog",
        ["us-central1-a/base"],
        True,
    )
    assert (own["name"], own["age"]) == ("configuration", None)


def test_an_estimate_names_the_key_that_ends_it_and_an_unread_catalog_is_no_fault(install, spillway):
    install.cloud.set_template(
        "us-central1-a/small", instance_template("n1-standard-4", gpus={"nvidia-new": 1})
    )
    del install.config["pools"][1]["price"]
    install.write()
    install.serve()
    for command in ("status", "doctor"):
        assert "set prices.gpus.nvidia-new.on_demand, or the pool's price" in spillway(command).stdout
    install.write(prices={"gpus": {"nvidia-new": {"on_demand": 1}}})
    install.until(lambda: not install.status()["notices"])
    result = spillway("status")
    assert (result.exit_code, "Catalog: it answered HTTP 404" in result.stdout) == (0, True)
    assert "estimate" not in spillway("doctor").stdout
