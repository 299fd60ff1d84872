"""Reads list prices from the Cloud Billing Catalog, and keeps a provider's current."""

import logging
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

import google.auth
import msgspec
import requests
from google.auth.exceptions import GoogleAuthError
from google.auth.transport.requests import AuthorizedSession

from fleet.catalog.price_table import CATALOG, Key, Rate, built_in
from fleet.model.groups import Source
from provider.core import Provider
from provider.skus import Page, Sku, rates_in

log = logging.getLogger(__name__)

GOOGLE = "https://cloudbilling.googleapis.com"
PATH = "/v1/services/6F81-5844-456A/skus"
_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
TIMEOUT = 60.0
MOST_PAGES = 100
"""Of 5,000 SKUs each."""
MOST_PAGE_BYTES = 32 << 20
READ_EVERY = 24 * 3600.0
RETRY_EVERY = 3600.0
TICK = 2.0


def read_rates(endpoint: str | None, now: float) -> dict[Key, Rate]:
    """With an `endpoint`, only it is asked, and with no credentials. Raises ValueError, naming the cause."""
    source = Source(CATALOG, datetime.fromtimestamp(now, UTC).date().isoformat())
    try:
        with _session(endpoint) as session:
            return rates_in(_skus(session, (endpoint or GOOGLE).rstrip("/") + PATH), source)
    except GoogleAuthError as error:
        raise ValueError(f"Google credentials do not work: {str(error).partition('. ')[0][:200]}") from error
    except (requests.RequestException, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ValueError(f"no usable reply: {type(error).__name__}") from error


def _session(endpoint: str | None) -> requests.Session:
    if not endpoint:
        return AuthorizedSession(google.auth.default(scopes=[_SCOPE])[0])  # type: ignore[no-untyped-call]
    session = requests.Session()
    session.trust_env = False  # A proxy named in the environment is for reaching Google.
    return session


def _skus(session: requests.Session, url: str) -> Iterator[Sku]:
    query = {"currencyCode": "USD", "pageSize": "5000"}
    for _ in range(MOST_PAGES):
        with session.get(url, params=query, timeout=TIMEOUT, stream=True, allow_redirects=False) as reply:
            body = bytearray()
            for chunk in reply.iter_content(1 << 20):
                body += chunk
                if len(body) > MOST_PAGE_BYTES:
                    raise ValueError(f"a page is larger than {MOST_PAGE_BYTES >> 20} MiB")
        if reply.status_code != 200:
            remedy = "; enable cloudbilling.googleapis.com, and give VMs the cloud-platform scope"
            raise ValueError(f"it answered HTTP {reply.status_code}" + remedy * (reply.status_code == 403))
        page = msgspec.json.decode(body, type=Page, strict=False)
        yield from page.skus
        if not page.next_page_token:
            return
        query["pageToken"] = page.next_page_token
    raise ValueError(f"it has more than {MOST_PAGES} pages")


class PriceUpdater:
    """Reprices a provider's groups daily. While the Catalog cannot be read, the prices in use stay."""

    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._due = -math.inf
        self.error = ""
        """Why the latest reading was not used."""

    def step(self) -> None:
        """Read the Catalog if that is due. This blocks."""
        provider, now = self._provider, self._provider.clock()
        if not provider.config.prices.catalog:
            self._due, self.error = -math.inf, ""
            provider.reprice(built_in())
        elif now >= self._due:
            self._due = now + RETRY_EVERY
            try:
                provider.reprice(provider.prices.renewed(read_rates(provider.config.gce.endpoint, now)))
            except ValueError as error:
                if str(error) != self.error:
                    log.info("the Cloud Billing Catalog is not used: %s", error)
                self.error = str(error)
            else:
                self._due, self.error = now + READ_EVERY, ""
                log.info("prices were read from the Cloud Billing Catalog")

    @contextmanager
    def running(self) -> Iterator[None]:
        """On a thread that nothing waits for, so that a slow Catalog delays neither a start nor a stop."""
        stop = threading.Event()

        def follow() -> None:
            while not stop.is_set():
                try:
                    self.step()
                except Exception:
                    log.exception("reading the Cloud Billing Catalog failed unexpectedly")
                stop.wait(TICK)

        threading.Thread(target=follow, name="prices", daemon=True).start()
        try:
            yield
        finally:
            stop.set()
