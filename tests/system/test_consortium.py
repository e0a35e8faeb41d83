"""Studies come and go at a hub whose sites stay up."""

import functools
import html
import itertools
import json
import os
import random
import shutil
import time
import urllib.request

import pytest

from steadfed_worker.consent.ledger import entries
from support.browser import rendered
from support.consortium import ENDLESS, Consortium
from support.hospitals import SCRIPT
from support.processes import Processes

KILLS = int(os.environ.get("STEADFED_KILLS", "8"))


def test_studies_run_at_once_go_on_and_fail_alone(processes):
    hub = Consortium(processes).join("a", "b", "c")
    hub.submit("long", *ENDLESS)
    hub.submit("diverging", "--set", "method.lr=1e20")
    hub.submit("unreadable", "--set", "data.columns.absent=number")
    hub.submit("short")
    assert "diverged" in hub.wait("diverging", status=1)
    unreadable = hub.until("unreadable", lambda study: set(study["sites"].values()) == {"failed"})
    assert "absent" not in json.dumps(unreadable)
    assert "absent" in hub.running["a"].output
    hub.wait("short")
    assert hub.summary("short")["metric"]["median"] > 0.75
    assert (hub.folder / "hub/studies/short/report.html").exists()
    hub.command("predict", hub.state("a") / "studies/short", hub.table("b"), "--out", "answers.csv")

    before = hub.rounds("short")
    assert "another --name" in hub.submit("short", "--set", "method.lr=0.1", status=2)
    hub.submit("short")
    hub.wait("short")
    assert hub.study("short")["sites"] == dict.fromkeys("abc", "approved")
    hub.submit("short", "--set", "rounds=20")
    hub.wait("short")
    assert hub.summary("short")["rounds"] == 20
    assert [line["time"] for line in hub.rounds("short")[:12]] == [line["time"] for line in before]

    hub.submit("diverging")  # it had not trained, or else it would need a new name
    hub.wait("diverging")
    assert hub.study("long")["state"] == "running"

    hub.join("late").submit("again", "--set", "start_from=hub/studies/short", "--set", "rounds=2")
    hub.wait("again")
    assert json.loads((hub.state("late") / "studies/again/summary.json").read_text())["metrics"]["accuracy"] > 0.75

    hub.command("hub", "stop", "hub", "long")
    assert "was stopped" in hub.wait("long", status=1)
    hub.running["a"].until(lambda: "long" in [event["study"] for event in hub.running["a"].events("over")])
    before = hub.rounds("long")
    hub.submit("long", "--set", f"rounds={len(before) + 5}", "--site", "a", "--site", "b", "--site", "c")
    hub.wait("long")
    assert [line["time"] for line in hub.rounds("long")[: len(before)]] == [line["time"] for line in before]
    assert not any(role.ended for role in hub.running.values())


def test_the_roster_is_those_who_approve(processes):
    hub = Consortium(processes).join("a", "b", "c", "d", by_hand=True)

    def cohort_becomes(*names):
        hub.running["hub"].until(lambda: (lines := hub.rounds("s")) and lines[-1]["cohort"] == list(names))

    hub.submit("s", *ENDLESS, "--set", "defence.f=1", "--wait", 0)
    hub.decide("a", "approve", "s")
    hub.decide("b", "approve", "s")
    waiting = hub.until("s", lambda study: study["pending"] == ["c", "d"])
    assert (waiting["state"], hub.rounds("s")) == ("waiting", [])
    hub.decide("c", "approve", "s")
    cohort_becomes("a", "b", "c")
    assert not (hub.state("d") / "studies/s").exists()
    hub.decide("d", "approve", "s")
    cohort_becomes("a", "b", "c", "d")
    hub.command("hub", "revoke", "hub", "a")
    assert "was revoked" in hub.running["a"].wait(2)
    cohort_becomes("b", "c", "d")
    hub.decide("b", "withdraw", "s")
    assert "needs at least 3" in hub.until("s", lambda study: study["state"] == "paused")["note"]
    assert "paused" in hub.command("hub", "wait", "hub", "s", "--timeout", 0, status=1)

    hub.crash("hub").event("listening")
    done = len(hub.rounds("s"))
    hub.decide("b", "approve", "s")
    hub.until("s", lambda study: study["round"] > done + 1)
    assert not any(line["failed"] for line in hub.rounds("s"))
    assert hub.study("s")["sites"] == {"a": "revoked", "b": "approved", "c": "approved", "d": "approved"}


def test_the_page_in_a_browser(processes, tmp_path):
    hub = Consortium(processes).join("a").join(SCRIPT, "__proto__", by_hand=True)
    hub.invite("later")
    hub.submit("s")
    hub.decide("__proto__", "refuse", "s")
    hub.until("s", lambda study: study["pending"] == [SCRIPT])
    url = hub.running["hub"].event("status")["url"]
    assert urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}healthz").read() == b"ok\n"
    page, name = rendered(url, tmp_path), html.escape(SCRIPT, quote=False)
    assert "3 of 4 are connected." in page
    assert f'<tbody id="pending"><tr><td>s</td><td>{name}</td><td>yes</td></tr></tbody>' in page
    assert f"<td>waiting: for the approval of {name}</td><td>0 of 12</td>" in page
    assert "__proto__: refused (by hand)" in page
    assert "<td>later</td><td>invited</td><td>no</td>" in page
    assert "<img" not in page

    hub.decide(SCRIPT, "approve", "s")
    hub.wait("s")
    hub.submit("t", *ENDLESS, "--site", "a", "--site", SCRIPT)
    hub.decide(SCRIPT, "approve", "t")
    hub.until("t", lambda study: study["round"])
    hub.decide(SCRIPT, "withdraw", "t")
    hub.until("t", lambda study: study["state"] == "paused")
    page = rendered(url, tmp_path)
    assert '<tbody id="pending"></tbody>' in page
    assert "<td>s</td><td>outcome</td><td>done</td><td>12 of 12</td>" in page
    assert '<td><a href="studies/t/">t</a></td><td>outcome</td><td>paused: 1 of 2 sites approve</td>' in page
    assert "of 1000000" in rendered(f"{url}studies/t/", tmp_path).replace(",", "")


def test_kills_at_the_start_and_end_of_a_study_cost_no_site_its_model(processes):
    rng, hub = random.Random(0), Consortium(processes).join("a", "b")
    stages = (
        lambda study: "approved" in hub.study(study)["sites"].values(),
        lambda study: len(hub.rounds(study)) >= 2,
        lambda study: (hub.state("a") / "studies" / study / "model.safetensors").exists(),
    )
    cases = itertools.cycle(itertools.product(("hub", "a"), stages))
    for number, (victim, reached) in enumerate(itertools.islice(cases, max(6, KILLS // 4))):
        hub.submit(study := f"s{number}", "--set", "rounds=3", "--set", "cohort.deadline=600", "--wait", 600)
        hub.running["hub"].until(functools.partial(reached, study))
        time.sleep(rng.uniform(0, 0.05))
        hub.crash(victim)
        hub.wait(study)
        assert [(line["round"], line["missing"]) for line in hub.rounds(study)] == [(1, []), (2, []), (3, [])]
        for site, file in itertools.product("ab", ("model.safetensors", "summary.json", "report.html")):
            assert (hub.state(site) / "studies" / study / file).exists(), (study, victim)
        assert (hub.folder / "hub/studies" / study / "report.html").exists()


@pytest.mark.timeout(600 + 30 * KILLS)
def test_kills_lose_no_finished_round(processes, tmp_path, tmp_path_factory):
    """Against a copy of the same consortium that is left in peace. STEADFED_KILLS says how many."""
    rng, studies, rounds = random.Random(0), ("plain", "sampled"), 20 + 6 * KILLS
    common = ("--set", f"rounds={rounds}", "--set", "cohort.deadline=600", "--wait", 600)
    hub = Consortium(processes).join("a", "b", "c", "d")
    hub.submit("plain", *common, "--set", "defence.f=1", "--set", "model.head=sgd")
    hub.submit("sampled", *common, "--set", "cohort.size=3", "--set", "compression={kind: topk, ratio: 0.5}")
    hub.running["hub"].until(lambda: all(map(hub.rounds, studies)))  # by now everyone has drawn its secrets
    processes.close()
    shutil.copytree(tmp_path, calm := tmp_path_factory.mktemp("calm"), dirs_exist_ok=True)

    finished, unfinished_at_kill = {}, 0
    for name in hub.running:
        hub.start(name)
    hubs = [hub.running["hub"]]
    for _ in range(KILLS):
        # Most kills land in training. The others hit a process that is still starting or dialling.
        if rng.random() < 0.75:
            goal = min(len(hub.rounds(study := rng.choice(studies))) + rng.randint(1, 3), rounds)
            hub.running["hub"].until(lambda study=study, goal=goal: len(hub.rounds(study)) >= goal, 240)
        unfinished_at_kill += all(len(hub.rounds(study)) < rounds for study in studies)
        victim = "hub" if rng.random() < 0.4 else rng.choice("abcd")
        hub.crash(victim)
        hubs += [hub.running["hub"]] * (victim == "hub")
    for study in studies:
        hub.wait(study, seconds=240 + 10 * KILLS)
    for event in (event for each in hubs for event in each.events("round")):
        assert finished.setdefault((event["study"], event["round"]), event) is event, "a finished round ran again"
    kept = {(study, line["round"]): line["seconds"] for study in studies for line in hub.rounds(study)}
    assert {key: event["seconds"] for key, event in finished.items()}.items() <= kept.items()
    for site, study in itertools.product("abcd", studies):
        on_record = {each["round"] for each in entries(hub.state(site) / "studies" / study) if each["what"] == "update"}
        assert on_record >= {line["round"] for line in hub.rounds(study) if site in line["cohort"]}
    print(f"{KILLS} kills, {len(hubs) - 1} of the hub, {unfinished_at_kill} with both unfinished; {rounds} rounds each")
    processes.close()

    undisturbed = hub.moved_to(Processes(calm))
    try:
        for study in studies:
            undisturbed.wait(study, seconds=240 + 10 * KILLS)
            lines = hub.rounds(study)
            assert [(line["round"], line["missing"]) for line in lines] == [(n + 1, []) for n in range(rounds)]
            assert hub.summary(study)["weights_sha256"] == undisturbed.summary(study)["weights_sha256"]
            for site in "abcd":
                ours, theirs = (
                    each.state(site) / "studies" / study / "model.safetensors" for each in (hub, undisturbed)
                )
                assert ours.read_bytes() == theirs.read_bytes()
    finally:
        undisturbed.close()
