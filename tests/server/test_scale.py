"""The scaling, when too few sites answer to outvote a liar."""

import numpy as np
import pytest

from steadfed import RunError
from steadfed_core import scaling
from steadfed_runtime import events
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.framing import Reply
from support.driver import Driver

HONEST = np.array([[5.0, 6, 7, 8, 0], [1, 2, 3, 4, 1]])


def claim(column=0, mean=5.0, deviation=1.0):
    summary = HONEST.copy()
    summary[:, column] = mean, deviation
    return summary


@pytest.fixture
def warned(monkeypatch):
    found = []
    monkeypatch.setattr(events, "warn", lambda _event, message, **_: found.append(message))
    return found


def ask(driver, **claims):
    """Answers the open exchange, and returns the scaling, if there is one by then."""
    for name, summary in claims.items():
        payload = scaling.pack(summary)
        driver.exchange.deliver(name, Reply(pb.Reply(kind=pb.SUMMARY, size=len(payload)), payload))
    driver.next()
    return driver.coordinator.progress.scaling


@pytest.fixture
def driver(tmp_path):
    return Driver(tmp_path, {"schema.standardize": True}, "abx")


@pytest.mark.parametrize("lie", [claim(mean=1e30), claim(deviation=1e30), HONEST * [[1], [8]]])
def test_with_an_honest_site_late_a_lie_makes_the_run_wait_for_it(driver, warned, lie):
    assert ask(driver, a=HONEST, x=lie) is None
    assert "too few to outvote 1 lying" in warned[0]
    assert warned[0].endswith("waiting for b")
    assert (driver.exchange.kind, driver.exchange.quorum) == (pb.SUMMARY, 3)
    np.testing.assert_allclose(ask(driver, a=HONEST, b=HONEST, x=lie), HONEST)


def test_a_silent_member_cannot_veto_sites_that_agree_but_the_log_says_so(driver, warned):
    np.testing.assert_allclose(ask(driver, a=HONEST, b=HONEST), HONEST)
    assert "from 2 sites without x: too few to outvote 1 lying" in warned[0]


def test_a_column_that_one_honest_site_and_a_liar_measure_stops_the_run_with_both_claims(driver):
    with pytest.raises(RunError, match=r"described input 2, .* a says 7 ± 3, x says 1e\+30 ± 3"):
        ask(driver, a=HONEST, b=claim(2, 0, -1), x=claim(2, 1e30, 3))


def test_units_that_differ_in_such_a_column_are_a_warning(driver, warned):
    assert ask(driver, a=HONEST, b=claim(2, 0, -1), x=claim(2, 700, 300)) is not None
    assert "Check their units" in warned[0]


def test_enough_claims_or_a_column_of_one_site_need_no_word(driver, warned):
    agreed = ask(driver, a=HONEST, b=claim(2, 0, -1), x=claim(2, 0, -1) * [1e30, 1, 1, 1, 1])
    np.testing.assert_allclose(agreed, HONEST)
    assert not warned


def test_the_scale_outvotes_the_liars_of_the_whole_roster_and_not_only_of_a_full_cohort(tmp_path):
    settings = {"schema.standardize": True, "cohort": {"size": 3, "full_size": 3}}
    names = list("abcdefxyz")
    driver = Driver(tmp_path, settings, names)
    agreed = ask(driver, **{name: claim(mean=1e30) if name in "xyz" else HONEST for name in names})
    np.testing.assert_allclose(agreed, HONEST)
