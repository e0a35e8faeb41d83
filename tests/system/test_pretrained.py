"""Pretrained backbones from end to end, in miniature and with no network. Their libraries take seconds to import."""

import json
import shutil
import unicodedata

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import timm
import torch
import transformers
from PIL import Image

import steadfed
from steadfed import InputError
from steadfed._run import load_setup
from steadfed_runtime.models import shared_model
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_worker.inference.site_model import SiteModel
from steadfed_worker.learning.client import Client
from steadfed_worker.learning.resources import SharedResources
from support import tiny_models
from support.commands import command
from support.consortium import Consortium
from support.experiments import read_csv, weights

CPU = torch.device("cpu")
QUICK = {"rounds": 30, "model.safety_net": False, "final_fit": False}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pretrained")
    for make in (tiny_models.bert, tiny_models.resnet, tiny_models.vit, tiny_models.reviews, tiny_models.photos):
        make(folder / make.__name__)
    command(folder, "init", "reviews", "--target", "verdict", "--backbone", "bert", "--out", "text.yaml")
    command(folder, "init", "photos", "--backbone", "resnet", "--out", "images.yaml")
    return folder


def run(file, out, overrides=None, transport="inprocess"):
    return steadfed.run(file, out=out, overrides=QUICK | (overrides or {}), transport=transport, device="cpu")


@pytest.fixture(scope="module")
def text_run(home):
    return run(home / "text.yaml", home / "text", {"method.lr": 0.03})


def built(file, overrides=None):
    setup = load_setup(file, overrides or {})
    return shared_model(setup.federation.model, setup.federation.data, 0, CPU), setup


def test_text_is_learnt_and_only_the_adapters_are_kept(home, text_run):
    assert text_run.summary["metric"]["mean"] > 0.9
    assert text_run.summary["parameters"] == 2 * 2 * (2 * 8 * 16) + 2 * (16 + 1 + 1)  # query and value, and the head
    assert all("lora_" in name or "head" in name for name in weights(home / "text/sites/a"))
    command(home, "predict", "text", "reviews", "--out", "all.csv")
    truth = pd.concat(pd.read_csv(file) for file in sorted((home / "reviews").iterdir()))["verdict"]
    assert np.mean([row["prediction"] for row in read_csv(home / "all.csv")] == truth) > 0.9


def test_processes_give_the_same_weights(home, text_run, tmp_path):
    apart = run(home / "text.yaml", tmp_path / "run", {"method.lr": 0.03}, "grpc")
    assert apart.summary["weights_sha256"] == text_run.summary["weights_sha256"]


def test_a_hub_drafts_and_runs_a_study_of_text(home, processes):
    hub = Consortium(processes).join("a", rows=home / "reviews", options=("--backbone", str(home / "bert")))
    hub.command("hub", "draft", "hub", "--target", "verdict", "--backbone", home / "bert", "--out", "text.yaml")
    hub.command("hub", "submit", "hub", "text.yaml", "--name", "text", "--set", "rounds=3")
    hub.wait("text")
    shown = hub.command("site", "show", hub.state("a"), "text")
    assert "review: as text" in shown
    assert str(home) not in shown
    hub.command("predict", hub.state("a") / "studies/text", home / "reviews/b.csv", "--out", "b.csv")


def test_text_features_are_the_librarys_own(home):
    shared, setup = built(home / "text.yaml")
    tokeniser, network = (
        each.from_pretrained(home / "bert") for each in (transformers.AutoTokenizer, transformers.AutoModel)
    )
    assert not shared.backbone.network.use_kernels
    texts = pd.read_csv(home / "reviews/a.csv")["review"]
    wanted = [network(**tokeniser(text, return_tensors="pt")).last_hidden_state[0].mean(0) for text in texts]
    torch.testing.assert_close(shared.features(torch.tensor(setup.rows["a"].x))[:, :16], torch.stack(wanted))


def test_a_summary_tells_nothing_of_the_words(home, tmp_path):
    shared, setup = built(home / "text.yaml")
    resources = SharedResources(setup.federation.plan("", shared.fingerprint), CPU, setup.code)
    reply = Client(setup.write_sites(tmp_path, tmp_path)[0], resources)._summarise(pb.Task(kind=pb.SUMMARY))
    means = np.frombuffer(reply.payload).reshape(2, -1)[0]
    assert means[0] > 0  # the price
    assert not means[1:129].any()


def test_accents_line_ends_and_gaps_are_read_alike(home, text_run):
    text = "the café was\nvery good"
    spellings = [text, unicodedata.normalize("NFD", text), f" {text}\r\n".replace("was\n", "was\r\n"), None, ""]
    scores = steadfed.load(home / "text/sites/a").predict_proba(pd.DataFrame({"review": spellings, "price": 3}))
    np.testing.assert_allclose(scores, scores[[0, 0, 0, 3, 3]], atol=1e-6)
    assert np.isfinite(scores).all()


def test_onnx_takes_the_tokenisers_ids(home, text_run):
    command(home, "export", "text/sites/a", "--out", "text.onnx")
    frame = pd.read_csv(home / "reviews/b.csv")
    ids = transformers.AutoTokenizer.from_pretrained(home / "bert")(list(frame["review"]))["input_ids"]
    raw = np.float32(
        [[price, *each, *[-1] * (128 - len(each))] for price, each in zip(frame["price"], ids, strict=True)]
    )
    (scores,) = onnxruntime.InferenceSession(home / "text.onnx").run(None, {"inputs": raw})
    np.testing.assert_allclose(scores, steadfed.load(home / "text/sites/a").predict_proba(frame), atol=1e-4)


def test_a_model_that_moved_is_known_by_its_hash(home, text_run, tmp_path):
    site, copy = home / "text/sites/a", shutil.copytree(home / "bert", tmp_path / "copy")
    SiteModel.load(site, CPU, str(copy))
    content = bytearray((copy / "model.safetensors").read_bytes())
    content[-4] ^= 1  # the last bit of one weight
    (copy / "model.safetensors").write_bytes(content)
    with pytest.raises(InputError, match="SHA-256"):
        SiteModel.load(site, CPU, str(copy))
    assert "--backbone" in command(home, "personalize", "text", "reviews/a.csv", "--out", tmp_path / "new", status=2)
    command(home, "personalize", "text", "reviews/a.csv", "--out", tmp_path / "new", "--backbone", "bert")


@pytest.mark.parametrize(
    "more",
    [
        {"model.backbone.frozen_type": "bfloat16", "model.backbone.train": ["layer.1"], "model.head": "shrink"},
        {"privacy": {"epsilon": 8, "delta": 1e-5, "clip": 1}, "method.update_norm": None},
        {"model.safety_net": True, "final_fit": True, "controls": True, "byzantine": [{"clients": 1, "attack": "ipm"}]},
    ],
)
def test_it_combines(home, tmp_path, more):
    result = run(home / "text.yaml", tmp_path / "run", {"rounds": 3} | more)
    model = steadfed.load(result.folder / "sites/a")
    assert np.isfinite(model.predict_proba(pd.read_csv(home / "reviews/a.csv"))).all()


def test_half_precision_is_for_frozen_weights_only(home):
    shared, _ = built(home / "text.yaml", {"model.backbone.frozen_type": "bfloat16"})
    found = {(each.requires_grad, each.dtype) for each in shared.module.parameters() if each.ndim > 1}
    assert found == {(True, torch.float32), (False, torch.bfloat16)}


def test_images_are_prepared_as_timm_prepares_them(home):
    shared, setup = built(home / "images.yaml")
    network = timm.create_model(f"local-dir:{home / 'resnet'}", pretrained=True, num_classes=0).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    images = [prepare(Image.open(file)) for file in sorted((home / "photos/a").glob("*/*"))]
    features = shared.features(torch.tensor(setup.rows["a"].x))
    torch.testing.assert_close(features, network(torch.stack(images)), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("backbone", "trained"),
    [
        ({"kind": "timm", "name": "resnet"}, "conv1"),
        ({"kind": "timm", "name": "resnet", "train": ["layer4"]}, "layer4"),
        ({"kind": "timm", "name": "resnet", "lora": {"rank": 2}, "size": 16}, "lora_"),
        ({"kind": "transformer", "name": "vit", "lora": {"rank": 2}}, "lora_"),
    ],
)
def test_images_are_learnt(home, tmp_path, backbone, trained):
    more = {"model.backbone": backbone, "method.lr": 0.01, "rounds": 12, "method.schedule": "constant"}
    result = run(home / "images.yaml", tmp_path / "run", more)
    names = [name for name in weights(tmp_path / "run/sites/a") if "head" not in name]
    assert (any if trained == "conv1" else all)(trained in name for name in names)
    assert not any("bn" in name for name in names)
    assert result.summary["metric"]["mean"] == 1
    command(home, "predict", tmp_path / "run/sites/a", "photos/b/red", "--out", tmp_path / "out.csv")
    assert {row["prediction"] for row in read_csv(tmp_path / "out.csv")} == {"red"}
    if trained == "conv1":
        assert "checked it in onnxruntime" in command(tmp_path, "export", "run/sites/a", "--out", "model.onnx")


def test_fit_takes_a_model_by_name_and_pixels_up_to_one(home, tmp_path):
    rows = load_setup(home / "images.yaml", {}).rows
    sites = {name: (each.x / 255, each.y) for name, each in rows.items()}
    steadfed.fit(sites, backbone=str(home / "resnet"), out=tmp_path / "run", overrides={"rounds": 2}, verbose=False)
    model = steadfed.load(tmp_path / "run/sites/a")
    assert model.score(*sites["b"]) == 1
    with pytest.raises(InputError, match="from 0 to 1 "):
        model.predict(rows["b"].x)


def _edit(folder, **keys):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | keys))


def _own_code(folder):
    (folder / "mine.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    _edit(folder, model_type="mine", auto_map={"AutoConfig": "mine.Config", "AutoModel": "mine.Model"})


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "never loaded"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"version https://git-lfs"), "files are whole"),
        (lambda folder: (folder / "config.json").write_text("{"), "cannot be read"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "no tokeniser"),
        (lambda folder: (folder / "adapter_config.json").write_text("{}"), "from elsewhere"),
        (lambda folder: _edit(folder, _attn_implementation_internal="nobody/kernel"), "from elsewhere"),
        (lambda folder: _edit(folder, num_hidden_layers=3), "has no weights for"),
        (_own_code, "cannot be used"),
    ],
)
def test_files_that_cannot_be_trusted_or_used_are_refused(home, tmp_path, damage, said):
    damage(copy := shutil.copytree(home / "bert", tmp_path / "copy"))
    with pytest.raises(InputError, match=said):
        load_setup(home / "text.yaml", {"model.backbone.name": str(copy)})
    assert not (copy / "ran").exists()


@pytest.mark.parametrize(
    ("file", "change", "said"),
    [
        ("text.yaml", {"model.backbone": "mlp"}, "review is text"),
        ("text.yaml", {"model.backbone.train": ["layer.7"]}, "no such layer"),
        ("text.yaml", {"data.columns.review.tokens": 200}, "at most 128 tokens"),
        ("text.yaml", {"model.backbone.name": "vit"}, "vit"),
        ("text.yaml", {"model.backbone.name": "./gone"}, "is no folder"),
        ("images.yaml", {"model.backbone.kind": "transformer"}, "kind to timm"),
        ("images.yaml", {"model.backbone.white": 1}, "pixels from 0 to 219"),
    ],
)
def test_settings_that_do_not_fit_are_named(home, file, change, said):
    with pytest.raises(InputError, match=said):
        load_setup(home / file, change)
