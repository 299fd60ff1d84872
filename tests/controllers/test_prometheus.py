"""The client against a real Prometheus. Tokens, TLS and bad replies are tested with the load sources."""

import math
from contextlib import ExitStack

import click
import pytest
from click.testing import CliRunner

from controllers.prometheus import Prometheus, PrometheusError
from spillway import prometheus_options
from testkit.monitoring import start_prometheus


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with ExitStack() as stack:
        yield start_prometheus(stack, tmp_path_factory.mktemp("prometheus"), dict)[2]


@pytest.mark.parametrize("max_reply", [2**30, 100_000], ids=["too many points", "too large a reply"])
def test_a_long_range_comes_back_whole_and_in_order(url, max_reply):
    done = []
    (series,) = Prometheus(url, max_reply=max_reply).range("vector(time())", 0, 250_000, 10, done.append)
    assert series.values == [(time, time) for time in range(0, 250_001, 10)]
    assert len(done) >= 3
    assert done[-1] == 1


def test_values_that_are_no_numbers_are_read(url):
    assert math.isnan(Prometheus(url).instant("vector(NaN)", 5)[0].value[1])
    assert Prometheus(url).instant("vector(+Inf)", 5)[0].value == (5, math.inf)


def test_an_error_names_the_server_but_not_its_password(url):
    with pytest.raises(PrometheusError, match=f"^Prometheus at {url}: HTTP 400.*parse error"):
        Prometheus(url.replace("//", "//me:secret@")).instant("(", 5)


@click.command()
@prometheus_options.options(required=True)
def probe(prometheus):
    click.echo(prometheus.instant("vector(7)", 0)[0].value[1])


@pytest.mark.parametrize("tail", ["", "/", "/graph?g0.expr=up", "/query", "/api/v1/query_range", " "])
def test_a_url_is_taken_as_people_paste_it(url, tail):
    for given in (url + tail, url.removeprefix("http://") + tail):
        result = CliRunner().invoke(probe, ["--prometheus", given, "--header", "X-Scope-OrgID: a"])
        assert result.output == "7.0\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--header", "secret"], "write --header like"),
        (["--header", "A: secret\nB: c"], "write --header like"),
        (["--token-file", "absent"], "No such file"),
        (["--prometheus", "ftp://localhost"], "takes a URL like"),
    ],
)
def test_a_bad_option_is_explained_without_being_echoed(url, words, message):
    result = CliRunner().invoke(probe, ["--prometheus", url, *words])
    assert (result.exit_code, message in result.output, "secret" in result.output) == (2, True, False)
