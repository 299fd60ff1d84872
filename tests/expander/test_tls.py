import logging

import grpc
import pytest

from expander import tls
from expander.service import Expander
from fleet.config import servers
from fleet.config.servers import ListenError
from fleet.plan import ProviderPolicy
from protos.expander_pb2 import BestOptionsRequest, Option
from testkit.builders import S, World

WORLD = World().pool("s", S)
SERVICE = Expander(lambda: (WORLD.config, WORLD.group_list(), ProviderPolicy()))


async def answers(stub):
    reply = await stub.BestOptions(BestOptionsRequest(options=[Option(nodeGroupId="g")]), timeout=10)
    return len(reply.options) == 1


async def test_a_self_made_certificate_is_announced_and_its_key_is_private(serve, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    assert await answers(await serve(SERVICE))
    modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.iterdir()}
    assert modes == {"expander.crt": 0o644, "expander.key": 0o600}
    assert f"--grpc-expander-cert={tmp_path / 'expander.crt'}" in caplog.text


async def test_trust_outlives_a_restart_a_new_name_and_a_lost_certificate(serve):
    path = (await serve(SERVICE)).listening.cert
    loaded_once = path.read_bytes()
    assert await answers(await serve(SERVICE, trust=loaded_once, names=["a.svc"], dialled="a.svc"))
    assert path.read_bytes() == loaded_once
    path.unlink()
    assert await answers(await serve(SERVICE, trust=loaded_once, dialled="localhost"))
    assert path.exists()


async def test_it_names_only_the_hosts_it_was_given(serve):
    with pytest.raises(grpc.aio.AioRpcError, match="UNAVAILABLE"):
        await answers(await serve(SERVICE, dialled="other.svc"))


async def test_a_configured_pair_is_served_and_a_mismatched_one_is_named(serve, tmp_path):
    elsewhere = servers.Expander(cert_dir=tmp_path / "elsewhere")
    pair = {"key": tmp_path / "tls.key", "cert": tmp_path / "tls.crt"}
    for path, content in zip(pair.values(), tls.identity(elsewhere), strict=True):
        path.write_bytes(content)
    stub = await serve(SERVICE, tls=pair, trust=elsewhere.certificate_path.read_bytes())
    assert await answers(stub)
    assert stub.listening.cert == pair["cert"]
    assert not (tmp_path / "expander.key").exists()

    pair["key"].write_bytes(tls.identity(elsewhere).key)
    with pytest.raises(ListenError, match=r"tls\.crt and .*tls\.key are not"):
        await serve(SERVICE, tls=pair)


async def test_a_damaged_key_is_reported_and_left_alone(serve, tmp_path):
    (tmp_path / "expander.key").write_text("something else")
    with pytest.raises(ListenError, match=r"expander\.key is not the key"):
        await serve(SERVICE)
    assert (tmp_path / "expander.key").read_text() == "something else"


async def test_an_unusable_directory_or_a_taken_port_gets_a_remedy(serve, tmp_path):
    port = (await serve(SERVICE)).listening.port
    with pytest.raises(ListenError, match=r"change expander\.listen"):
        await serve(SERVICE, listen=f"127.0.0.1:{port}")
    with pytest.raises(ListenError, match=r"set expander\.cert_dir"):
        await serve(SERVICE, cert_dir=tmp_path / "expander.crt" / "below")


def test_the_default_place_is_the_users_state_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    assert servers.Expander().certificate_path == tmp_path / "spillway/expander.crt"
