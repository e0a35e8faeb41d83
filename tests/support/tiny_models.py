"""Pretrained models in miniature, with random weights, saved as their libraries save them; and data for them."""

import json

import numpy as np
import timm
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file

from support.tables import write

WORDS = ["good", "bad", "the", "film", "was", "very", "long", "and", "plot", "café"]


def bert(folder, seed=0):
    torch.manual_seed(seed)
    vocabulary = {word: index for index, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS])}
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    config = transformers.BertConfig(vocab_size=len(vocabulary), max_position_embeddings=128, **sizes)
    transformers.BertModel(config).save_pretrained(folder)
    transformers.BertTokenizer(vocab=vocabulary, strip_accents=False).save_pretrained(folder)
    return folder


def resnet(folder):
    torch.manual_seed(0)
    folder.mkdir()
    save_file(timm.create_model("test_resnet", zero_init_last=False).state_dict(), folder / "model.safetensors")
    stated = {"input_size": [3, 32, 32], "crop_pct": 0.8, "mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.4]}
    stated |= {"interpolation": "bicubic", "num_classes": 1000, "classifier": "fc"}
    (folder / "config.json").write_text(json.dumps({"architecture": "test_resnet", "pretrained_cfg": stated}))
    return folder


def vit(folder):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    transformers.ViTModel(transformers.ViTConfig(image_size=32, **sizes)).save_pretrained(folder)
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    return folder


def reviews(folder, rows=40):
    """One word of each gives its verdict."""
    rng = np.random.default_rng(0)
    folder.mkdir()
    for site in "abc":
        verdicts = rng.choice(["good", "bad"], rows)
        texts = [" ".join([each, *rng.choice(WORDS[2:], rng.integers(4, 9))]) for each in verdicts]
        lines = [f"{text},{rng.integers(100)},{each}" for text, each in zip(texts, verdicts, strict=True)]
        write(folder / f"{site}.csv", "review,price,verdict", *lines)
    return folder


def photos(folder, rows=10):
    """Red ones and blue ones, wider than tall."""
    rng = np.random.default_rng(0)
    for site in "abc":
        for channel, label in ((0, "red"), (2, "blue")):
            (folder / site / label).mkdir(parents=True)
            for number in range(rows):
                pixels = rng.integers(100, size=(40, 60, 3), dtype=np.uint8)
                pixels[:, :, channel] += 120
                Image.fromarray(pixels).save(folder / site / label / f"{number}.png")
    return folder
