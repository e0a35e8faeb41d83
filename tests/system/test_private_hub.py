"""Privacy at a standing hub, from the draft to a budget that is used up, with a site and the hub killed on the way."""

import json
import sqlite3

import numpy as np

from support.consortium import Consortium
from support.hospitals import hospital, write_csv

SITES = ("a", "b", "c")


def gradients(state):
    with sqlite3.connect(state / "privacy.sqlite") as book:
        return book.execute("SELECT COUNT(*) FROM answers WHERE kind = 'gradient'").fetchone()[0]


def test_sites_hold_a_hub_to_their_budget(processes):
    hub = Consortium(processes)
    (hub.folder / "auto.yaml").write_text("approve: auto\nmax_epsilon: 4\n")
    hub.join(*SITES)
    for seed, name in enumerate(SITES):
        write_csv(hub.table(name), hospital(np.random.default_rng(seed), 1500))

    def refusal(study, *options):
        hub.command("hub", "submit", "hub", "private.yaml", "--name", study, *options)
        hub.until(study, lambda now: json.dumps(now).count("max_epsilon") >= len(SITES))
        hub.command("hub", "stop", "hub", study)
        return hub.command("site", "show", hub.state("a"), study)

    draft = ("hub", "draft", "hub", "--target", "outcome", "--out", "private.yaml")
    assert "Pass --epsilon" in hub.command(*draft, status=2)
    hub.command(*draft, "--epsilon", 3)
    assert "noise multiplier" in hub.command("plan", "private.yaml", "--clients", 3, "--rows", 1500)
    assert "it has no differential privacy" in refusal("plain", "--set", "privacy=null")
    assert "is above `max_epsilon`" in refusal("greedy", "--set", "privacy.epsilon=5")

    hub.command("hub", "submit", "hub", "private.yaml", "--name", "first", "--set", "cohort.quorum=3")
    for victim, after in (("a", 10), ("hub", 40)):
        hub.until("first", lambda now, after=after: now["round"] >= after)
        hub.crash(victim)
    hub.wait("first")
    assert "spent at most ε = 3" in (hub.folder / "hub/studies/first/report.html").read_text()
    spent = hub.summary("first")["privacy"]
    for name in SITES:
        folder = hub.state(name) / "studies/first"
        lines = map(json.loads, (folder / "disclosures.jsonl").read_text().splitlines())
        sent = {line["sha256"] for line in lines if line["what"] == "update"}
        assert len(sent) <= gradients(hub.state(name)) == spent["per_client"][name]["steps"] <= 100
        assert json.loads((folder / "summary.json").read_text())["federated"]["accuracy"] > 0.85
        assert "rehearsal" not in (folder / "report.html").read_text()
    assert "spent at most ε = 3" in hub.command("site", "show", hub.state("a"), "first")
    assert "have taken ε = 3 (δ = 1e-05), of the 4" in hub.command("site", "list", hub.state("a"))
    assert "earlier studies have taken 3 of this site's max_epsilon, 4" in refusal("second")
