"""A stand-in for the Cloud Billing Catalog, on the emulator's port, with SKUs worded as Google words them."""

import json
import threading
from urllib.parse import parse_qs, urlsplit

from fleet.catalog.price_table import built_in
from sandbox.emulator import Reply

PAGE = 2000
SERIES = {
    "n1": "N1 Predefined",
    "n1-custom": "Custom",
    "c2": "Compute optimized",
    "m1": "Memory-optimized",
    "m3": "M3 Memory-optimized",
    "m4ultramem224": "M4Ultramem224",
    **{family: f"{family.upper()} AMD" for family in ("n2d", "c2d", "t2d")},
    **{family: f"{family.upper()} Arm" for family in ("t2a", "c4a")},
}
GPUS = {
    "nvidia-tesla-t4": "Nvidia Tesla T4",
    "nvidia-l4": "Nvidia L4",
    "nvidia-tesla-a100": "Nvidia Tesla A100",
}
DISKS = {"pd-standard": "Storage PD", "pd-balanced": "Balanced PD", "pd-ssd": "SSD backed PD"}


def sku(description, dollars, unit="h", regions=("us-central1",), usage=None, currency="USD"):
    units, nanos = divmod(round(dollars * 1e9), 10**9)
    price = {"currencyCode": currency, "units": str(units), "nanos": nanos}
    expression = {"usageUnit": unit, "tieredRates": [{"startUsageAmount": 0, "unitPrice": price}]}
    return {
        "description": description,
        "category": {"usageType": usage or ("Preemptible" if "Preemptible" in description else "OnDemand")},
        "serviceRegions": list(regions),
        "pricingInfo": [{"pricingExpression": expression}],
    }


def skus(times=1.0):
    """Most of the built-in table, at so many times its prices."""
    found = []
    for (region, item), rate in built_in().rates.items():
        series, _, part = item.partition("/")
        if part in ("cpu", "gib") and series != "m2":
            name = f"{SERIES.get(series, series.upper())} Instance {'Core' if part == 'cpu' else 'Ram'}"
            wordings = f"{name} running", f"Spot Preemptible {name} running"
        elif item in GPUS:
            wordings = (f"{GPUS[item]} GPU{how} running" for how in ("", " attached to Spot Preemptible VMs"))
        elif item in DISKS or item.startswith("hyperdisk"):
            wordings = [f"{DISKS.get(item) or item.replace('-', ' ').title()} Capacity"]
        elif item == "local-ssd":
            wordings = (f"SSD backed Local Storage{how}" for how in ("", " attached to Spot Preemptible VMs"))
        else:
            continue
        unit = "GiBy.h" if part == "gib" else "h" if part or item in GPUS else "GiBy.mo"
        priced = zip(wordings, rate[:2], strict=False)
        found += [sku(f"{words} in Somewhere", times * usd, unit, [region]) for words, usd in priced if usd]
    return found


class Catalog:
    def __init__(self, emulator):
        self.url, self.skus, self.asked = emulator.url, skus(1.25), 0
        self.replies = {}
        """By page number, what is sent in its place."""
        self.open = threading.Event()
        self.open.set()
        self._compute, emulator.api.handle = emulator.api.handle, self._handle

    def _handle(self, verb, url, body=b""):
        parts = urlsplit(url)
        if parts.path != "/v1/services/6F81-5844-456A/skus":
            return self._compute(verb, url, body)
        self.asked += 1
        self.open.wait(60)
        number = int(parse_qs(parts.query).get("pageToken", ["0"])[0])
        token = str(number + 1) if (number + 1) * PAGE < len(self.skus) else ""
        page = {"skus": self.skus[number * PAGE : (number + 1) * PAGE], "nextPageToken": token}
        return self.replies.get(number) or Reply(200, json.dumps(page).encode())
