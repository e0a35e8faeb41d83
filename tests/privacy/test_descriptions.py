"""`hub draft --epsilon`: what a noisy description gives away, what it costs, and the file that comes of it."""

import json
import math

import numpy as np
import pytest
from scipy import stats

from steadfed import InputError
from steadfed._drafting.describe import answer
from steadfed._drafting.description import Answer, Question, Refusal
from steadfed._drafting.merge import merge
from steadfed._drafting.noisy_counts import cost_of, deviations
from steadfed_runtime.documents import parse_yaml
from steadfed_worker.consent.desk import Desk
from steadfed_worker.privacy.chance import Chance
from support.hospitals import write_csv
from support.private_sites import client
from support.tables import write

HEADER = ["Patient ID", "age", "Ward", "fee", "share", "seen", "note", "ill"]
ILL = Question(target="ill", epsilon=3)
ODD = [7, "old", "Zanzibar", "", "?", "no idea", "x", "perhaps"]


@pytest.fixture(autouse=True)
def _same_noise_every_time(monkeypatch):
    monkeypatch.setattr("steadfed_worker.privacy.account.secrets.token_bytes", np.random.default_rng(0).bytes)


def rows(count=1500):
    return [
        [i, 20 + i % 60, "North" if i % 2 else "South", f"${i}.50", f"{i % 90}%", f"{1 + i % 28}/03/2020",
         f"was seen by the doctor number {i}", "Yes" if i % 5 == 0 else "No"]
        for i in range(count)
    ]  # fmt: skip


def described(folder, table, *policy, question=ILL):
    folder.mkdir(exist_ok=True)
    write_csv(folder / "rows.csv", [HEADER, *table])
    desk = Desk.open(folder, write(folder / "policy.yaml", "approve: manual", *policy))
    return answer(desk, folder / "rows.csv", question.model_dump_json().encode(), "hub:1")


def counts(text):
    said = Answer.model_validate_json(text).noisy
    return {
        (name, part, key): count
        for name, column in (said.columns | {"ill": said.target}).items()
        for part in ("looks", "known", "labels")
        for key, count in getattr(column, part).items()
    }


def drafted(answers, question=ILL):
    return parse_yaml(merge(answers, question)[0], "the draft")


def test_the_draft_reads_each_column_for_what_it_is_despite_a_liar(tmp_path):
    answers = {name: described(tmp_path / name, rows(), "max_epsilon: 3") for name in "abc"}
    lie = json.loads(answers["a"])
    for column in (lie["noisy"]["target"], *lie["noisy"]["columns"].values()):
        column |= {"looks": {"text": 2**31 - 1}, "known": {"7": 2**31 - 1}}
    lie["noisy"]["target"]["labels"] = {"mine": 2**31 - 1}
    for file in (drafted(answers), drafted(answers | {"liar": json.dumps(lie).encode()})):
        columns = file["data"]["columns"]
        assert (file["privacy"]["epsilon"], file["data"]["classes"]) == ("3", ["no", "yes"])
        assert (columns["age"], columns["fee"], columns["seen"]["order"]) == ("number", "number", "dmy")
        assert columns["Ward"]["levels"] == ["North", "South"]
        assert set(file["data"]["left_out"]) == {"Patient ID", "share", "note"}


def test_sites_too_small_to_name_a_level_are_heard_together(tmp_path):
    age = Question(target="age", epsilon=3)
    data = drafted({str(n): described(tmp_path / str(n), rows(150), question=age) for n in range(12)}, age)["data"]
    assert (data["task"], data["columns"]["Ward"]) == ("regression", {"kind": "category", "hashed": "8"})
    with pytest.raises(InputError, match="too few rows to be heard"):
        drafted({"tiny": described(tmp_path / "tiny", rows(1))})


def test_one_row_moves_the_counts_no_further_than_the_noise_covers(tmp_path, monkeypatch):
    monkeypatch.setattr(Chance, "normal", lambda _, count: np.zeros(count))
    of_target, of_column = deviations(3, len(HEADER) - 1)
    mu = math.sqrt(2 / of_target**2 + 14 / of_column**2)  # two counts in every column
    before = counts(described(tmp_path / "before", rows()))
    for place, row in enumerate([ODD, rows()[0], [*["North"] * 7, "yes"]]):
        after = counts(described(tmp_path / str(place), [*rows(), row]))
        assert after.keys() == before.keys()
        moved = [(after[key] - before[key]) / (of_target if key[0] == "ill" else of_column) for key in after]
        assert 0 < math.hypot(*moved) <= mu
    epsilon, delta = cost_of(3)
    exact = stats.norm.cdf(mu / 2 - epsilon / mu) - math.exp(epsilon) * stats.norm.cdf(-mu / 2 - epsilon / mu)
    assert 0.4 * delta < exact <= delta / 2


def test_the_counts_have_that_noise_and_a_rare_level_is_not_told(tmp_path):
    text = described(tmp_path, [*rows(), *[ODD] * 20], "columns: [Ward, age, ill]")
    assert not any(word in text for word in (b"Zanzibar", b"perhaps", b"old", b"fee"))
    of_target, of_column = deviations(3, 2)
    noise = [n / (of_target if key[0] == "ill" else of_column) for key, n in counts(text).items() if n < 250]
    assert 0.7 < np.std(noise) < 1.3


def test_a_repeat_is_free_and_other_questions_run_out(tmp_path):
    first, account = described(tmp_path, rows(9), "max_epsilon: 3"), Desk(tmp_path).account
    assert (described(tmp_path, rows(9), "max_epsilon: 3"), account.total()) == (first, cost_of(3))
    others = [
        described(tmp_path, rows(9), "max_epsilon: 3", question=Question(target=t, epsilon=3)) for t in HEADER[1:3]
    ]
    assert [Answer.model_validate_json(each).refusal for each in others] == [None, Refusal.BUDGET]
    assert account.total().epsilon == pytest.approx(0.6)


def test_without_max_epsilon_questions_still_run_out(tmp_path):
    asked = [described(tmp_path, rows(9), question=Question(target=target, epsilon=100)) for target in HEADER[:3]]
    assert [Answer.model_validate_json(each).refusal for each in asked] == [None, None, Refusal.BUDGET]


def test_the_next_study_pays_for_the_description_with_more_noise(tmp_path):
    described(tmp_path, rows(9))
    account = Desk(tmp_path).account
    paying, next_one = (client(tmp_path, run=run, account=account.path).gate.terms for run in ("first", "second"))
    assert (paying.described, next_one.described) == (cost_of(3), (0, 0))
    assert paying.shares["gradient"].multiplier > 1.08 * next_one.shares["gradient"].multiplier
    assert account.total() == pytest.approx((6, 2e-5))
