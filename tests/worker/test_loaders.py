"""A user's loader, in the forms that PyTorch users write."""

import sys
import types
from collections import namedtuple
from dataclasses import make_dataclass

import numpy as np
import pytest
import scipy.sparse
import torch
from PIL import Image
from torch.utils import data
from torch.utils.data import DataLoader, TensorDataset

from steadfed import InputError
from steadfed_core.settings.plugin import Plugin
from support.data_files import load, read_later, rows_of

X, Y = np.arange(21, dtype=np.float32).reshape(7, 3), np.array([0, 1, 1, 0, 1, 0, 0])
PAIRS = TensorDataset(torch.tensor(X), torch.tensor(Y))
LOADER = Plugin(name="own_loader:read")
Item, Record = namedtuple("Item", "number label image"), make_dataclass("Record", ["features", "target"])


@pytest.fixture
def use(monkeypatch, tmp_path):
    """Makes the loader return `make()`, and reads it for training, or under an earlier setup for predicting."""

    def read(make, setup=None, **keys):
        monkeypatch.setitem(sys.modules, "own_loader", types.SimpleNamespace(read=lambda path: make()))
        return load(tmp_path, LOADER.name, **keys) if setup is None else read_later(setup, tmp_path, LOADER)

    return read


class Stream(data.IterableDataset):
    def __iter__(self):
        return zip(X, Y, strict=True)


def each(make):
    return lambda: [make(x, y) for x, y in zip(X, Y.tolist(), strict=True)]


def as_dict(batch):
    return dict(zip(("input_ids", "labels"), data.default_collate(batch), strict=True))


FORMS = {
    "arrays": lambda: {"X": X, "y": Y},
    "tensors": lambda: {"x": torch.tensor(X, requires_grad=True).bfloat16(), "y": torch.tensor(Y)[:, None]},
    "pair": lambda: (X, Y),
    "lists": lambda: (X.tolist(), Y.tolist()),
    "sparse": lambda: (scipy.sparse.csr_matrix(X), Y),
    "dataset": lambda: PAIRS,
    "stream": Stream,
    "generator": lambda: iter(PAIRS),
    "batches": lambda: iter(DataLoader(PAIRS, 3)),
    "words": each(lambda x, y: (x.tolist(), ("no", "yes")[y])),
    "dicts": each(lambda x, y: {"id": "a", "label": y, "pixel_values": x, "mask": x > 0}),
    "odd dicts": each(lambda x, y: {"diagnosis": y, "scan": x}),
    "tokenized": each(lambda x, y: ({"input_ids": x, "attention_mask": x > 0}, y)),
    "triples": each(lambda x, y: (x, y, "file.png")),
    "masked": each(lambda x, y: (x, x > 0, y)),
    "named": each(lambda x, y: Item(5, y, x)),
    "records": each(Record),
    "shuffled": lambda: DataLoader(PAIRS, 2, shuffle=True, drop_last=True),
    "seeded": lambda: DataLoader(PAIRS, 2, shuffle=True, generator=torch.Generator().manual_seed(1)),
    "weighted": lambda: DataLoader(PAIRS, 2, sampler=data.WeightedRandomSampler(Y + 1.0, 3)),
    "distributed": lambda: DataLoader(PAIRS, 2, sampler=data.DistributedSampler(PAIRS, 1, 0)),
    "own batches": lambda: DataLoader(PAIRS, batch_sampler=[[6, 2], [0, 1, 5], [4, 3]]),
    "own collation": lambda: DataLoader(PAIRS, 3, shuffle=True, collate_fn=as_dict),
    "unbatched": lambda: DataLoader(PAIRS, None, shuffle=True),
    "sliced": lambda: DataLoader(PAIRS, None, sampler=data.BatchSampler(data.RandomSampler(PAIRS), 3, True)),
    "dropping stream": lambda: DataLoader(Stream(), 2, drop_last=True),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_every_row_once_and_in_order(use, form):
    setup = use(FORMS[form])
    assert (rows_of(setup).x.tolist(), rows_of(setup).y.tolist()) == (X.tolist(), Y.tolist())
    assert use(FORMS[form], setup).tolist() == X.tolist()


@pytest.mark.parametrize(
    "make",
    [
        lambda: X,
        lambda: {"x": X},
        lambda: list(X),
        X.tolist,
        lambda: TensorDataset(torch.tensor(X)),
        lambda: DataLoader(torch.tensor(X), 3, shuffle=True),
        lambda: iter(DataLoader(X, 3)),
        each(lambda x, y: {"image": x}),
        each(lambda x, y: (x, None)),
    ],
)
def test_rows_to_predict_need_no_labels(use, make):
    assert use(make, use(FORMS["pair"])).tolist() == X.tolist()
    with pytest.raises(InputError, match=r"label|pairs"):
        use(make)


def test_a_subset_stays_a_subset(use):
    setup = use(lambda: DataLoader(PAIRS, 2, sampler=data.SubsetRandomSampler(torch.tensor([5, 1, 2]))))
    assert rows_of(setup).x.tolist() == X[[1, 2, 5]].tolist()


def test_a_dicts_other_values_can_name_the_site(use, caplog):
    make = each(lambda x, y: {"x": x, "y": y, "site": "ab"[int(x[0] > 9)], "attention_mask": x > 0})
    setup = use(make, partition={"kind": "column", "column": "site"})
    assert {name: len(rows) for name, rows in setup.rows.items()} == {"a": 4, "b": 3}
    assert "does not see own_loader:read's attention_mask" in caplog.text


def test_pil_images_are_read_as_files_are(use):
    images = [Image.new("L", (4, 2), 9), Image.new("RGB", (4, 2), (1, 2, 3)), Image.new("I;16", (8, 4), 257 * 200)]
    setup = use(lambda: DataLoader(list(zip(images, "aba", strict=True)), 2, shuffle=True))
    assert rows_of(setup).x[:, :, 1, 3].tolist() == [[9, 9, 9], [1, 2, 3], [200, 200, 200]]
    np.testing.assert_array_equal(use(lambda: images, setup), rows_of(setup).x)


def test_a_loader_that_draws_random_numbers_resumes_but_does_not_predict_out_of_line(use):
    def mixed():
        return data.Subset(PAIRS, np.random.permutation(7)[torch.randperm(7)].tolist())

    before = torch.get_rng_state()
    setup = use(mixed)
    assert torch.equal(torch.get_rng_state(), before)
    torch.rand(1), np.random.rand()
    assert use(mixed).data_digest() == setup.data_digest()
    with pytest.raises(InputError, match="shuffles its rows"):
        use(mixed, setup)


class Picky(data.Sampler):
    def __iter__(self):
        return iter(torch.randperm(7)[:3].tolist())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: None, "gave a NoneType"),
        (list, "gave no rows"),
        (each(lambda x, y: (x[: y + 1], y)), r"different shapes: \[1\], \[2\]\. Pad"),
        (each(lambda x, y: {"left": x, "right": x, "label": y}), "dict with the keys left, right, label"),
        (lambda: DataLoader(PAIRS, sampler=Picky()), "picks other rows each time"),
    ],
)
def test_what_cannot_be_read_is_explained(use, make, message):
    with pytest.raises(InputError, match=message):
        use(make)
