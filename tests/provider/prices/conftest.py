import google.auth
import pytest

from tests.provider.prices.catalog import Catalog


@pytest.fixture
def catalog(emulator, monkeypatch):
    monkeypatch.setattr(google.auth, "default", lambda **_: pytest.fail("credentials were looked up"))
    return Catalog(emulator)
