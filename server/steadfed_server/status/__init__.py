"""What a running coordinator shows of itself: a page, its data, and Prometheus metrics."""

import json
import statistics
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from importlib.resources import files
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from steadfed_runtime.web import Page
from steadfed_server.rounds.coordinator import Coordinator
from steadfed_server.store.results import Record, median_claim
from steadfed_server.transport.connections import Connections

_ROUNDS_SHOWN = 12
_EVALUATIONS_SHOWN = 500
_REPLIES_TIMED = 20


class Status(Collector):
    """Counts of missing, rejected and clipped replies are those since this process started."""

    def __init__(self, coordinator: Coordinator, connections: Connections) -> None:
        self._coordinator, self._connections = coordinator, connections
        self._recent: deque[Record] = deque(maxlen=_ROUNDS_SHOWN)
        self._curve: deque[tuple[int, float]] = deque(maxlen=_EVALUATIONS_SHOWN)
        self._constant: float | None = None
        self._seconds: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_REPLIES_TIMED))
        self._counts: dict[str, Counter[str]] = {key: Counter() for key in ("missing", "rejected", "clipped")}

    def observe(self, record: Record, evaluation: Record | None) -> None:
        for key, counter in self._counts.items():
            counter.update(iter(record[key]))
        for name, seconds in record["reply_seconds"].items():
            self._seconds[name].append(seconds)
        self._recent.append({key: record[key] for key in record if key not in ("bytes_by_client", "reply_seconds")})
        if evaluation is not None and (median := median_claim(evaluation["metric"])) is not None:
            self._curve.append((record["round"], median))
            self._constant = median_claim(evaluation["constant"][self._coordinator.federation.headline.name])

    def pages(self) -> dict[str, Page]:
        registry = CollectorRegistry()
        registry.register(self)
        here = files(__name__)
        return {
            "/": lambda: ("text/html; charset=utf-8", (here / "page.html").read_bytes()),
            "/page.js": lambda: ("text/javascript; charset=utf-8", (here / "page.js").read_bytes()),
            "/status.json": lambda: ("application/json", json.dumps(self.snapshot()).encode()),
            "/metrics": lambda: (CONTENT_TYPE_LATEST, generate_latest(registry)),
        }

    def snapshot(self) -> dict[str, Any]:
        federation, done, connections = self._coordinator.federation, self._coordinator.progress, self._connections
        states = dict.fromkeys(connections.names, "connected")
        for state, names in (("silent", connections.silent), ("absent", connections.absent())):
            states |= {name: state for name in names if name in states}
        clients = [
            {
                "name": name,
                "state": states.get(name, "off the roster"),
                "barred_since": done.barred_since.get(name),
                "slow": name in connections.slow,
                "reply_seconds": statistics.median(self._seconds[name]) if name in self._seconds else None,
                "bytes_up": up,
                "bytes_down": down,
                **{key: counter[name] for key, counter in self._counts.items()},
            }
            for name, (up, down) in (dict.fromkeys(states, (0, 0)) | done.traffic).items()
        ]
        return {
            "format": 1,
            "round": done.round,
            "rounds": federation.rounds,
            "failed_rounds": done.failed_rounds,
            "paused": connections.paused,
            "metric": federation.headline.name,
            "curve": list(self._curve),
            "constant": self._constant,
            "recent": list(self._recent),
            "clients": clients,
        }

    def collect(self) -> Iterator[Metric]:
        now = self.snapshot()
        connected = sum(client["state"] == "connected" for client in now["clients"])
        yield CounterMetricFamily("steadfed_rounds", "Rounds finished", now["round"])
        yield CounterMetricFamily("steadfed_failed_rounds", "Rounds below their quorum", now["failed_rounds"])
        yield GaugeMetricFamily("steadfed_rounds_planned", "Rounds in the whole run", now["rounds"])
        yield GaugeMetricFamily("steadfed_clients_connected", "Clients that are connected and answer", connected)
        yield GaugeMetricFamily("steadfed_paused", "Whether the run is paused", now["paused"] is not None)
        barred = sum(client["barred_since"] is not None for client in now["clients"])
        yield GaugeMetricFamily("steadfed_clients_barred", "Clients whose replies the reputation leaves out", barred)
        for key, meaning in (
            ("reply_seconds", "The median of its latest reply times"),
            ("barred_since", "The round since which its replies are left out: evidence, not a verdict"),
        ):
            gauge = GaugeMetricFamily(f"steadfed_{key}", meaning, labels=["client"])
            for client in now["clients"]:
                if client[key] is not None:
                    gauge.add_metric([client["name"]], client[key])
            yield gauge
        if self._recent:
            yield GaugeMetricFamily("steadfed_round_seconds", "The last round's length", self._recent[-1]["seconds"])
        if self._curve:
            yield GaugeMetricFamily("steadfed_median_metric", "The median claimed test metric", self._curve[-1][1])
        for key, meaning in (
            ("bytes_up", "Bytes from the client"),
            ("bytes_down", "Bytes to the client"),
            ("missing", "Rounds without its reply"),
            ("rejected", "Rounds in which a reply of its was rejected"),
            ("clipped", "Rounds in which its reply was clipped"),
        ):
            family = CounterMetricFamily(f"steadfed_{key}", meaning, labels=["client"])
            for client in now["clients"]:
                family.add_metric([client["name"]], client[key])
            yield family
