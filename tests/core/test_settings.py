import pytest
import torch

from steadfed import InputError, run
from steadfed._experiment.settings import read_experiment
from steadfed._launch.roles import read_federation
from steadfed_runtime.documents import parse_overrides
from support.experiments import run_small, server_file, small, write_yaml

TEXT = """\
rounds: 3
data:
  kind: digits
  partition: {kind: iid, clients: 5}
model:
  backbone: {kind: "mlp", widths: [8]}
method:
  kind: momentum
  lr: 0.001
"""


def read(tmp_path, content, assignments=()):
    (tmp_path / "e.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_experiment(tmp_path / "e.yaml", parse_overrides(list(assignments)))[0]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"method.betta": 0.5}, r"unknown key method\.betta\. Did you mean beta\?"),
        ({"model.head": "rigde"}, r"model\.head has the unknown kind rigde\. Did you mean ridge\?"),
        ({"method": {"kind": "marina", "lr": 1}}, r"method\.p is missing"),
        ({"method.lr": -1}, r"method\.lr is -1, but should be greater than 0"),
        ({"method.lr": "nan"}, r"method\.lr .* finite"),
        ({"method.clip": "none"}, "write null"),
        ({"defence.f": 3}, r"defence\.f = 3 needs at least 7 replies.*cohort\.size is 5\.\nLower defence\.f to 2"),
        ({"defence": {"f": 2, "pre": ["bucketing"]}}, r"3 buckets\.\nLower defence\.f to 1, or take bucketing out"),
        ({"method.clip": 1, "defence.full_f": 3}, r"defence\.full_f = 3 needs at least 7"),
        ({"compression": {"kind": "randk", "ratio": 0.1}}, r"per coordinate(.|\n)*shared_mask to true"),
        ({"cohort.size": 9}, r"cohort\.size is 9, but the roster has 5"),
        ({"cohort.quorum": 6}, r"cohort\.quorum is 6"),
        ({"cohort.groups": {"defualt": 3}}, r"Did you mean default\?"),
        ({"model.loss": "cross_entropy"}, "closed form only for the squared loss"),
        ({"model.head": "sgd", "model.loss": "logistic"}, "two classes, but the data has 10"),
        ({"model.backbone": "identity"}, "nothing to share"),
        ({"data.partition.clients": 5000}, "only 1797 rows"),
        ({"data.partition": {"kind": "dirichlet", "clients": 20, "min_rows": 100}}, r"Lower data\.partition\.min_rows"),
        ({"defence.aggregator": "bulyan"}, r"needs at least 7 replies(.|\n)*Lower defence\.f to 0"),
        ({"defence": {"aggregator": "bulyan"}, "cohort.size": 2}, r"Use another defence\.aggregator"),
        (
            {"defence": {"f": 5, "aggregator": "smea"}, "data.partition.clients": 55},
            r"Lower defence\.f to 2, or use caf",
        ),
        ({"defence.over": "roster", "method": {"kind": "marina", "lr": 1, "p": 1}}, "marina has no momenta"),
        ({"format": 2}, "upgrade steadfed"),
    ],
)
def test_bad_settings_are_refused_before_anything_starts(tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        run_small(tmp_path / "run", overrides, "grpc")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT + "  betta: 1\n", r"e\.yaml, line 10: unknown key method\.betta"),
        (TEXT + "rounds: 4\n", "line 10: rounds is set twice"),
        (TEXT.replace("0.001", "0,001"), r"line 9: method\.lr is '0,001', but should be a number"),
        (TEXT.replace("[8]", "[8"), "line 6: this is not valid YAML"),
        (TEXT.replace("clients: 5", "clients:5"), "line 4: .*space after the colon"),
        ("", "holds no settings"),
        ("a: &a [*a]", "too deeply nested"),
        (b"\x89PNG\0\0\0\1\2\3", "not a text file"),
    ],
)
def test_errors_name_the_line(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize(
    "content",
    [
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        ("# café\n" + TEXT).encode("cp1252"),
        TEXT.replace("  ", "\t"),
        TEXT.replace("  lr", "\tlr"),
        TEXT.replace(" ", "\u00a0"),
        TEXT.replace('"mlp"', "“mlp”"),
        TEXT.replace("0.001", "1e-3"),
        f"---\n{TEXT}---\n",
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    assert read(tmp_path, content) == read(tmp_path, TEXT)


def test_set_takes_dotted_keys_list_indices_and_yaml(tmp_path):
    assignments = ["model.backbone.widths.0=4", "byzantine=[{clients: 1, attack: ipm}]", "byzantine.0.attack.scale=1e2"]
    experiment = read(tmp_path, TEXT, assignments)
    assert (experiment.model.backbone.widths, experiment.byzantine[0].attack.scale) == ([4], 100)
    for bad, message in (("rounds", "KEY=VALUE"), ("model.backbone.widths.7=1", "from 0 to 1")):
        with pytest.raises(InputError, match=message):
            read(tmp_path, TEXT, [bad])


def test_names_that_look_like_other_types_stay_names(tmp_path):
    path = server_file(tmp_path / "s.yaml", ["x", "y", "z"])
    path.write_text(path.read_text().replace("- x\n- y\n- z", "- no\n- 007\n- 1.10"))
    assert read_federation(path, {}).names == ["no", "007", "1.10"]


def test_the_coordinator_refuses_to_know_the_attackers(tmp_path):
    with pytest.raises(InputError, match="never learns who attacks"):
        read_federation(server_file(tmp_path / "s.yaml", "abc", {"byzantine": []}), {})
    with pytest.raises(InputError, match="holds no data"):
        read_federation(write_yaml(tmp_path / "e.yaml", small()), {})


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_without_a_gpu_is_refused(tmp_path):
    with pytest.raises(InputError, match="finds no GPU"):
        run(small(), out=tmp_path / "run", device="cuda")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("overrides", "steps"),
    [
        ({}, ["equalize", "nnm"]),
        ({"defence.full_pre": ["nnm"]}, ["nnm"]),
        ({"method.clip": None}, ["nnm"]),
        ({"defence.pre": ["arc"]}, ["arc"]),
        ({"method": {"kind": "momentum", "lr": 1, "clip": 1}}, ["nnm"]),
    ],
)
def test_clipped_marina_equalizes_before_nnm_in_full_rounds_by_default(tmp_path, overrides, steps):
    settings = {"method": {"kind": "marina", "lr": 1, "p": 0.1, "clip": 1}, "defence.pre": ["nnm"]} | overrides
    federation = read_federation(server_file(tmp_path / "s.yaml", "abc", settings), {})
    assert [step.kind for step in federation.full_stage().pre] == steps
