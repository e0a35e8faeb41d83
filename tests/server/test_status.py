from http.client import HTTPConnection
from types import SimpleNamespace
from urllib.parse import urlsplit

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

from steadfed_core.metrics import metric_of
from steadfed_server.status import Status
from steadfed_server.store.progress import Progress
from steadfed_server.transport.connections import Connections
from support.driver import Driver, rows
from support.experiments import server_file
from support.wire import RawClient

NAME = '<img src=x onerror="document.title=1337">'


@pytest.fixture
def paused(tmp_path, roles):
    """A coordinator that waits in round 4, having rejected one client in each round before."""
    overrides = {"rounds": 9, "evaluate_every": 1}
    server = roles.server(server_file(tmp_path / "s.yaml", ["a", "b", NAME], overrides))
    for name in "ab":
        RawClient(server.address, name).join().serve(lambda task, x: x - 1 if task.round < 4 else None)
    RawClient(server.address, NAME).join().serve(lambda _task, x: x * np.nan)
    server.until(lambda: len(server.events("evaluation")) == 3)
    return server


def request(server, path, method="GET", **headers):
    connection = HTTPConnection(urlsplit(server.event("status")["url"]).netloc)
    connection.request(method, path, headers=headers)
    response = connection.getresponse()
    return response.status, response.read().decode()


def test_health_metrics_and_the_limits_of_the_endpoint(paused):
    with grpc.insecure_channel(paused.address) as channel:
        answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service="steadfed.Federation"))
    assert answer.status == health_pb2.HealthCheckResponse.SERVING
    assert request(paused, "/healthz") == (200, "ok\n")
    families = text_string_to_metric_families(request(paused, "/metrics")[1])
    samples = {(sample.name, sample.labels.get("client")): sample.value for f in families for sample in f.samples}
    assert samples["steadfed_rounds_total", None] == samples["steadfed_rejected_total", NAME] == 3
    assert samples["steadfed_bytes_up_total", "a"] == pytest.approx(1000, abs=900)
    assert paused.event("status")["url"].startswith("http://127.0.0.1:")
    assert request(paused, "/", "POST")[0] == 501
    assert request(paused, "/status.json", Host="rebound.example")[0] == 403


def test_the_page_is_given_the_median_constant_answer_of_the_last_scored_evaluation():
    federation = SimpleNamespace(headline=metric_of("mse"), rounds=9)
    coordinator = SimpleNamespace(federation=federation, progress=Progress.initial(None, []))
    status = Status(coordinator, Connections([], 1))
    record = {"round": 1, "missing": [], "rejected": {}, "clipped": [], "reply_seconds": {}}
    status.observe(record, {"metric": {"a": 1.0}, "constant": {"mse": {"a": 2.0, "b": 3.0, "c": 99.0}}})
    status.observe(record, {"metric": {}, "constant": {"mse": {}}})
    assert status.snapshot()["constant"] == 3


def test_who_is_barred_and_since_when_is_logged_and_shown_also_after_resuming(tmp_path):
    settings, names = {"schema.shape": [200], "defence.reputation": True, "method.lr": 1e-3}, "abcdefghij"
    driver, log = Driver(tmp_path, settings, names), []
    for seed in range(20):
        sent = rows(seed, 10, 200)
        sent[7:] = -2 * sent[:7].mean(axis=0)
        log.append(driver.round(sent)["barred"])
    since = log.index(list("hij")) + 1
    assert log == [[]] * (since - 1) + [list("hij")] * (21 - since)
    status = Status(Driver(tmp_path, settings, names).coordinator, Connections(list(names), 1))
    assert [client["barred_since"] for client in status.snapshot()["clients"]] == [None] * 7 + [since] * 3
    samples = {(s.name, s.labels.get("client")): s.value for family in status.collect() for s in family.samples}
    assert (samples["steadfed_clients_barred", None], samples["steadfed_barred_since", "h"]) == (3, since)
