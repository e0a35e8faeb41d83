"""Texts as the ids of a pretrained model's own tokeniser."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from steadfed_core.columns.text import PADDING
from steadfed_core.settings.pretrained import Transformer
from steadfed_runtime.pretrained.files import files_of

_TEXTS_AT_ONCE = 1024
_LETTERS_FOR_A_TOKEN = 100  # so that one huge cell takes no time


def tokenise(settings: Transformer, texts: Sequence[str], count: int) -> NDArray[np.float64]:
    """`count` ids for each text."""
    files = files_of(settings)
    from steadfed_runtime.pretrained.loading import blaming  # it imports torch

    ids = np.full((len(texts), count), PADDING, dtype=np.float64)
    with blaming(files):
        from steadfed_runtime.pretrained.from_transformers import tokeniser

        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            some = [text[: count * _LETTERS_FOR_A_TOKEN] for text in texts[start : start + _TEXTS_AT_ONCE]]
            found = tokeniser(files)(some, truncation=True, max_length=count, split_special_tokens=True)["input_ids"]
            for row, each in enumerate(found, start):
                ids[row, : len(each)] = each
    return ids
