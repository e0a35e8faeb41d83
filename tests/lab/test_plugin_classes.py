"""A user's own method, compressor and metric: the worked example in experiments/plugins."""

import re
import shutil
import sys

import numpy as np
import pytest

import steadfed
from steadfed_runtime.plugins import search_in
from steadfed_server.store import progress
from support.commands import command
from support.docs import DOCS
from support.experiments import server_file, stress_outcomes, summary, weights

EXAMPLE = DOCS.parent / "experiments/plugins"
NAMES = ["my_classes:Nesterov", "my_classes:Signs", "my_classes:Missed"]
MARK = "\nimport pathlib; pathlib.Path(__file__).with_suffix('.imported').touch()\n"


@pytest.fixture
def folder(tmp_path):
    shutil.copy(EXAMPLE / "classes.yaml", tmp_path)
    (tmp_path / "my_classes.py").write_text((EXAMPLE / "my_classes.py").read_text() + MARK)
    search_in(tmp_path)
    yield tmp_path
    sys.modules.pop("my_classes", None)


def run(folder, out="run", resume=False, **overrides):
    overrides = {"rounds": 4, "byzantine": [], "evaluate_every": 99} | overrides
    return steadfed.run(
        folder / "classes.yaml",
        transport="inprocess",
        out=folder / out,
        device="cpu",
        resume=resume,
        overrides=overrides,
    ).summary


def edit(folder, old, new):
    code = (folder / "my_classes.py").read_text()
    assert old in code
    (folder / "my_classes.py").write_text(code.replace(old, new))


def forget(folder):
    del sys.modules["my_classes"]
    (folder / "my_classes.imported").unlink()


def test_they_train_and_their_results_need_no_code(folder):
    found = run(folder, rounds=20)
    assert found["metrics"]["accuracy"]["mean"] > 0.8
    assert found["metric"]["mean"] < found["metric"]["worst"] < 0.15  # lower is better
    assert found["bytes"]["up"] < 20 * 5 * found["parameters"] / 4
    forget(folder)
    np.savez(folder / "new.npz", x=np.zeros((2, 1, 8, 8)), y=[0, 1])
    command(folder, "report", "run", "--out", "r.html")
    command(folder, "predict", "run/sites/client-00", "new.npz", "--out", "p.csv")
    command(folder, "personalize", "run", "new.npz", "--out", "new")
    assert (folder / "r.html").read_text() == (folder / "run/report.html").read_text()
    assert not (folder / "my_classes.imported").exists()


def test_they_resume_exactly(folder, monkeypatch):
    save = progress.save
    with monkeypatch.context() as patch:
        patch.setattr(
            progress, "save", lambda to, done, **how: sys.exit() if done.round == 3 else save(to, done, **how)
        )
        with pytest.raises(SystemExit):
            run(folder)
    with pytest.raises(steadfed.InputError, match=r"changed settings: method\.beta"):
        run(folder, resume=True, **{"method.beta": 0.1})
    assert run(folder, resume=True)["weights_sha256"] == run(folder, "calm")["weights_sha256"]


def test_they_work_under_controls_and_stress(folder):
    """Its `beta` is no momentum's, so the controls must not take it for one."""
    found = run(folder, rounds=2, controls=True, **{"method.beta": 1, "data.partition.clients": 3})
    assert found["controls"]["local_only"]["mean"] < 0.1
    cells = stress_outcomes(folder / "classes.yaml", ["adaptive_alie", "rop"], {"rounds": 2})
    assert [(0 < cell.mean < cell.constant, cell.failed_rounds) for cell in cells] == [(True, 0)] * 3


def serve(folder, roles, roster="a"):
    np.savez(folder / "a.npz", x=(x := np.random.default_rng(0).normal(size=(60, 4))), y=(x[:, 0] > 0) * 1)
    settings = {
        "schema": {"task": "classification", "classes": [0, 1], "shape": [4]},
        "method": {"kind": NAMES[0], "lr": 0.1},
        "compression": NAMES[1],
        "metrics": [{"kind": NAMES[2], "top": 1}],
        "defence.f": 0,
        "defence.aggregator": "mean",
        "rounds": 12,
    }
    server = roles.server(server_file(folder / "s.yaml", roster, settings))
    return server, ("worker", "--server", server.address, "--data", "a.npz", "--state", "a")


def named(names=NAMES):
    return [word for name in names for word in ("--plugin", name)]


def test_a_site_imports_only_what_it_names(folder, roles):
    server, worker = serve(folder, roles, "ab")
    forget(folder)
    adversary = ("adversary", "--server", server.address, "--name", "b", "--data", "a.npz", "--attack", "mimic")
    for role in (worker, adversary):
        assert "plug-in 'my_classes:Nesterov', and a site runs only code that it names" in roles.start(*role).wait(2)
    assert not (folder / "my_classes.imported").exists()
    assert "'my_classes:Missed'" in roles.start(*worker, *named(NAMES[:2])).wait(2)
    for role in [roles.start(*worker, *named()), roles.start(*adversary, *named()), server]:
        role.wait()
    assert (folder / "my_classes.imported").exists()
    assert summary(folder / "run")["failed_rounds"] == 0
    assert weights(folder / "run")["head.weight"][1, 0] > 0.1


def test_a_fault_at_a_site_is_one_line(folder, roles):
    edit(folder, "best = np", "best = 1 / 0 + np")
    _, worker = serve(folder, roles)
    said = roles.start(*worker, *named()).wait(2)
    assert re.fullmatch(r"my_classes:Missed failed with ZeroDivisionError: .*my_classes.py, line \d+\)\.", said)


REPLY = 'return gradient.lerp(momentum, self.beta), {"momentum": momentum}'


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (REPLY, "return momentum[1:], {}", r"Nesterov's reply gave .* of shape \(2409,\). Return .* shape \(2410,\)"),
        (REPLY, "return momentum.numpy(), {}", "Return a tensor"),
        (REPLY, "return momentum", r"Return \(vector, memory\)"),
        (REPLY, "return momentum, {'count': 1}", "memory has a value of type int under 'count'"),
        ("objective.batch()", "None", r"Nesterov failed with AttributeError.*my_classes.py, line \d+"),
        ("(self.d + 7) // 8", "self.d // 8", "SignCodec's encode gave 306 bytes. Return exactly its size, 305"),
        ("count=self.d", "count=None", r"SignCodec's decode gave .*\(2416,\). Return .*\(2410,\)"),
        ("device=device)", "device=device).double()", "Return a float32 tensor"),
        ("vector.cpu()", "vector.gpu()", "my_classes:SignCodec failed with AttributeError"),
        ("return SignCodec(d)", "SignCodec(d)", "Signs's codec gave None"),
        ("return float((best", "return best, float((best", "Missed's measure gave a value of type tuple"),
        ("def measure", "def mesure", "Missed lacks measure"),
        ("Signs(Compressor)", "Signs", "must be a subclass of steadfed.plugins.Compressor"),
    ],
)
def test_a_slip_is_one_line_that_names_it(folder, old, new, message):
    edit(folder, old, new)
    with pytest.raises(steadfed.InputError, match=message) as caught:
        run(folder, rounds=1)
    assert "\n" not in str(caught.value)


def test_a_module_that_fails_to_import_gives_a_line_for_each_key_that_names_it(folder):
    edit(folder, "top: int = 2", "top = 2")
    with pytest.raises(steadfed.InputError) as caught:
        run(folder)
    assert ["non-annotated attribute" in line for line in str(caught.value).splitlines()] == [True] * 3


def test_nan_from_a_metric_means_undefined_and_a_float64_reply_is_taken(folder):
    edit(folder, "return float((best", "return np.nan * float((best")
    edit(folder, REPLY, "return momentum.double(), {}")
    found = run(folder, compression="none", wire_type="bfloat16")
    assert (found["metric"]["per_client"], found["failed_rounds"]) == ({}, 0)
    assert len(found["metrics"]["accuracy"]["per_client"]) == 5
