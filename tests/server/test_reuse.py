"""What the coordinator uses again from round to round: memory, frames and files."""

import numpy as np
import pytest
import torch

from steadfed_runtime import storage
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.framing import Task
from steadfed_runtime.wire.options import CHUNK_BYTES
from steadfed_server.rounds.landing import Landing
from steadfed_server.transport.broadcast import Broadcast
from support.experiments import run_small


@pytest.mark.parametrize("hold", [lambda rows: rows[1], lambda rows: torch.from_numpy(rows.view("<f4"))[1:]])
def test_replies_land_in_the_same_memory_only_once_nothing_refers_to_it(hold):
    landing = Landing()
    landing.rows(2, 8).fill(7)
    held = hold(landing.rows(2, 8))
    before = np.asarray(held).tobytes()
    assert before == bytes([7] * 8)
    landing.rows(2, 8).fill(9)
    assert np.asarray(held).tobytes() == before
    assert landing.rows(3, 8).shape == (3, 8)


@pytest.mark.parametrize("size", [100, CHUNK_BYTES // 2, CHUNK_BYTES, 2 * CHUNK_BYTES + 5])
def test_shared_frames_are_each_tasks_own(size):
    broadcast, rng = Broadcast(), np.random.default_rng(0)
    for number in range(3):
        payload = [rng.bytes(size - 4), rng.bytes(4)]
        for accepted in (0, 0, 1, 0):
            head = pb.Task(round=number // 2, last_accepted=accepted, size=size, model=pb.Model(vectors=1))
            task = Task(head, list(payload))
            assert list(broadcast.frames(task)) == list(task.frames())


def write(path, length, instead_of=None):
    storage.write_tensors(path, {"x": np.arange(length)}, {}, durable=False, instead_of=instead_of)


@pytest.mark.parametrize("length", [3, 3000])
def test_a_checkpoint_takes_over_an_outdated_ones_file(tmp_path, length):
    write(old := tmp_path / "old", 100)
    inode = old.stat().st_ino
    write(new := tmp_path / "new", length, old)
    assert (list(tmp_path.iterdir()), new.stat().st_ino) == ([new], inode)
    np.testing.assert_array_equal(storage.read_tensors(new)[0]["x"], np.arange(length))


@pytest.mark.parametrize("kind", ["hard", "symbolic"])
def test_a_backup_that_is_linked_to_it_stays_as_it_was(tmp_path, kind):
    write(backup := tmp_path / "backup", 100)
    before, old = backup.read_bytes(), tmp_path / "old"
    (old.hardlink_to if kind == "hard" else old.symlink_to)(backup)
    write(tmp_path / "new", 3, old)
    assert backup.read_bytes() == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["backup", "new"]


def test_a_finished_run_has_two_checkpoints_and_no_spare_file(tmp_path):
    run_small(tmp_path)
    assert storage.checkpoint_rounds(tmp_path / "coordinator") == [5, 6]
    assert not list(tmp_path.rglob("*.partial"))
