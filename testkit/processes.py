"""Child processes with logs, and waiting."""

import itertools
import os
import random
import shutil
import signal
import socket
import subprocess
import time

import requests

# Without this, a test run that is killed would leave a control plane behind.
_DIE_WITH_PARENT = ["setpriv", "--pdeathsig", "KILL"] if shutil.which("setpriv") else []


def share_ports(worker, workers):
    """A port is chosen well before it is bound, so each worker has its own and takes them in turn."""
    global _ports
    ours = range(12000 + worker, 32000, workers)
    _ports = itertools.cycle(random.SystemRandom().sample(ours, len(ours)))


share_ports(
    int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")),
    int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")),
)


class Process:
    """A program whose output goes to `NAME.log`. Start it, as often as need be, from the main thread."""

    def __init__(self, folder, name, command, env=None):
        self.name, self.path = name, folder / f"{name}.log"
        self.command, self.env = [str(part) for part in command], env or {}
        self._child = None

    def start(self):
        with self.path.open("ab") as log:
            self._child = subprocess.Popen(
                [*_DIE_WITH_PARENT, *self.command],
                cwd=self.path.parent,
                env=os.environ | self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        return self

    def stop(self, how=signal.SIGTERM):
        """Returns its exit code."""
        child, self._child = self._child, None
        if not child:
            return None
        child.send_signal(how)
        try:
            return child.wait(60)
        finally:
            child.kill()

    def wait(self):
        """Let it end by itself. Returns its exit code."""
        code, self._child = self._child.wait(180), None
        return code

    def kill(self):
        self.stop(signal.SIGKILL)

    def check(self):
        """Fail if it ended without being told to."""
        if self._child and self._child.poll() is not None:
            raise AssertionError(f"{self.name} exited with {self._child.returncode}:\n{self.tail()}")

    def wait_for(self, url, **options):
        """Wait until it answers `url` with 200."""

        def answers():
            self.check()
            try:
                return requests.get(url, timeout=10, **options).ok
            except (requests.RequestException, OSError):
                return False

        until(answers, what=f"{self.name} to answer {url}")

    @property
    def pid(self):
        return self._child.pid

    @property
    def log(self):
        return self.path.read_text(errors="replace") if self.path.exists() else ""

    def tail(self, lines=40):
        return "\n".join(line[:300] for line in self.log.splitlines()[-lines:])


def free_port():
    """From below the kernel's own range, where no outgoing connection can take it before its server does."""
    while True:
        port = next(_ports)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port


def until(condition, timeout=120, what="", interval=0.4):
    """Wait for a truthy value, and return it. The timeout is generous, as machines get busy."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what or 'this'}"
        time.sleep(interval)
    return value


def stays(condition, seconds, what=""):
    __tracebackhide__ = True
    start = time.monotonic()
    while (elapsed := time.monotonic() - start) < seconds:
        assert condition(), f"{what or 'this'} stopped being true after {elapsed:.0f} s"
        time.sleep(0.5)
