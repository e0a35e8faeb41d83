import json

import numpy as np
import pytest

from steadfed_core.errors import InputError
from steadfed_core.randomness import generator
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_worker.data.rows import Rows, hold_out
from steadfed_worker.data.splitting import set_aside
from support.sites import TRUE_MODEL, ask, join, rows, write_rows

ROWS = rows(100)


def sides(data, state, **options):
    """The targets of the training rows, and of the test rows."""
    client = join(data, state, **options)
    ask(client, pb.EVALUATE, TRUE_MODEL)
    return [set(part.y.double().numpy().round(4)) for part in (client.objective.train, client.objective.test)]


@pytest.fixture
def data(tmp_path):
    return write_rows(tmp_path / "clinic.csv", ROWS)


def test_a_site_that_lost_its_state_finds_the_same_test_rows_and_says_so(data, tmp_path, caplog):
    train, test = sides(data, tmp_path / "lost")
    assert (len(train), len(test)) == (80, 20)
    assert sides(write_rows(data, ROWS[::-1]), tmp_path / "new") == [train, test]
    assert "took part before" not in caplog.text
    ask(join(data, tmp_path / "newer"), pb.MOMENTUM, TRUE_MODEL, last_accepted=3)
    assert "clinic took part before" in caplog.text


def test_the_same_rows_saved_another_way_are_the_same_data(data, tmp_path):
    first = sides(data, tmp_path / "state")
    assert sides(write_rows(tmp_path / "clinic.tsv", ROWS[::-1], "\t"), tmp_path / "state") == first


@pytest.mark.parametrize(
    ("replacement", "told"),
    [
        (rows(100, seed=1), "100 of its 100 rows are new or edited, and 100 are gone"),
        (ROWS[1:], "0 of its 99 rows are new or edited, and 1 are gone"),
        (ROWS[[0, *range(100)]], "1 of its 101 rows are new or edited, and 0 are gone"),
        (ROWS + np.eye(100, 3, 2), "1 of its 100 rows are new or edited, and 1 are gone"),
    ],
)
def test_a_replaced_table_is_refused_until_it_is_restored(data, tmp_path, replacement, told):
    first = sides(data, tmp_path / "state")
    with pytest.raises(InputError, match=f"{told}.\nRestore it, or pass --data-changed"):
        join(write_rows(data, replacement), tmp_path / "state")
    assert sides(write_rows(data, ROWS), tmp_path / "state") == first


def test_through_accepted_changes_no_row_changes_sides(data, tmp_path):
    train, test = sides(data, tmp_path / "state")
    for values in (ROWS[:10], np.vstack([ROWS[50:], rows(30, seed=1)]), np.vstack([ROWS, rows(300, seed=2)])):
        now = sides(write_rows(data, values), tmp_path / "state", data_changed=True)
        assert not now[0] & test
        assert not now[1] & train
        assert sides(data, tmp_path / "state") == now


def test_a_files_own_split_may_not_change_either(tmp_path):
    data, is_train = tmp_path / "clinic.npz", np.arange(100) < 70
    np.savez(data, x=ROWS[:, :2], y=ROWS[:, 2], is_train=is_train)
    assert sides(data, tmp_path / "state")[1] == set(ROWS[70:, 2])
    np.savez(data, x=ROWS[:, :2], y=ROWS[:, 2], is_train=is_train[::-1])
    with pytest.raises(InputError, match="is_train differs for 60 rows"):
        join(data, tmp_path / "state")


def test_an_older_folder_keeps_the_split_that_its_secret_drew(data, tmp_path):
    (state := tmp_path / "state").mkdir()
    (state / "site.json").write_text(json.dumps({"format": 1, "name": "clinic", "run_id": "a run", "secret": "ab"}))
    drawn = set(ROWS[~hold_out(100, 0.2, generator(b"\xab", "split")), 2])
    assert sides(data, state)[1] == drawn
    assert sides(write_rows(data, ROWS[::-1]), state)[1] == drawn


def test_copies_of_a_row_fall_on_both_sides():
    y = np.arange(1000) % 2
    assert 0.4 < y[set_aside(Rows(np.zeros((1000, 1)), y), 0.2, "test")].mean() < 0.6
