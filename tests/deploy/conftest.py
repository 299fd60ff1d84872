import subprocess

import pytest

from testkit.launch import OWN_HOSTNAME


@pytest.fixture
def own_hostnames():
    tried = subprocess.run(["env", *OWN_HOSTNAME, "trial", "true"], capture_output=True, text=True)
    if tried.returncode:
        pytest.skip(f"the autoscalers need different host names: {tried.stderr.strip()}")
