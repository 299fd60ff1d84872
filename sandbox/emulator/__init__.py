"""A Compute Engine emulator: `Cloud` is the model, `Api` answers REST calls, `Emulator` serves them."""

from sandbox.emulator.api import Api, Reply
from sandbox.emulator.catalog import instance_template
from sandbox.emulator.cloud import Cloud
from sandbox.emulator.server import Emulator, InProcess
from sandbox.emulator.state import Mig, Vm

__all__ = ["Api", "Cloud", "Emulator", "InProcess", "Mig", "Reply", "Vm", "instance_template"]
