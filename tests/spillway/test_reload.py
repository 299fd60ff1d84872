import pytest

from spillway.reload import Reloader


@pytest.fixture
def reloader(install):
    return Reloader(install.path)


def settle(reloader):
    applied = []
    for _ in range(3):
        reloader.check(applied.append)
    return applied


def codes(reloader):
    return [(notice.code, notice.subject) for notice in reloader.notices()]


def test_an_edit_is_applied_once(install, reloader):
    assert settle(reloader) == []
    install.write(limits={"nodes": 5})
    assert [config.limits.nodes for config in settle(reloader)] == [5]


def test_a_file_caught_half_written_is_not_applied(install, reloader):
    applied, whole = [], install.path.read_bytes()
    install.write(pools=install.config["pools"][:1])
    reloader.check(applied.append)
    install.path.write_bytes(whole)
    assert applied + settle(reloader) == []


@pytest.mark.parametrize("spoil", [lambda path: path.write_text("pools: ["), lambda path: path.unlink()])
def test_the_last_good_config_stays_until_the_file_is_mended(install, reloader, spoil):
    good = reloader.config
    spoil(install.path)
    assert (settle(reloader), reloader.config, codes(reloader)) == ([], good, [("bad-config", "config")])
    install.write()
    assert (settle(reloader), codes(reloader)) == ([good], [])
    assert reloader.outcomes == {"applied": 1, "refused": 1}


def test_a_listener_waits_for_a_restart_while_the_rest_is_applied(install, reloader):
    install.write(http={"listen": "127.0.0.1:1"}, limits={"nodes": 5})
    (config,) = settle(reloader)
    assert (config.http.listen, config.limits.nodes) == (install.listen["http"], 5)
    assert codes(reloader) == [("restart-needed", "http")]
    install.write(http={"listen": install.listen["http"]}, load={"source": "metrics-server", "extender": {}})
    settle(reloader)
    assert codes(reloader) == [("restart-needed", "load.extender")]


def test_another_projects_pools_are_never_applied_to_this_one(install, reloader):
    install.write(project="other", limits={"nodes": 5})
    assert settle(reloader) == []
    assert "changing project needs a restart" in reloader.notices()[0].message


def test_nodes_stay_held_while_the_autoscaler_may_have_its_old_flags(install, reloader):
    install.write(features={"hold_and_release": False, "replace": False})
    (config,) = settle(reloader)
    assert (config.features.hold_and_release, config.features.replace) == (True, False)
    assert "spillway flags" in reloader.notices()[0].message
