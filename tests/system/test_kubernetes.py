"""The manual's recipe on a real cluster. It runs only under scripts/with-cluster, so never on one of yours."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from support.docs import WITH_STEADFED, blocks
from support.experiments import rounds
from support.four_hospitals import SITES, accuracy_at_cleveland, all_connected, write_tables
from support.waiting import eventually

IMAGE = os.environ.get("STEADFED_CLUSTER_IMAGE")


@pytest.mark.skipif(not IMAGE, reason="runs under scripts/with-cluster; see docs/cluster.md")
@pytest.mark.timeout(1800)
def test_the_recipe_and_what_outlasts_a_pod(tmp_path):
    def shell(script, status=0):
        line, variables = ["bash", "-euo", "pipefail", "-c", WITH_STEADFED + script], os.environ | {"IMAGE": IMAGE}
        done = subprocess.run(line, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert status in (None, done.returncode), done.stdout + done.stderr
        return done.stdout + done.stderr

    def hub_status():
        return json.loads(shell("kubectl exec hub-0 -- steadfed hub status hub --json"))

    def until_heard(study):
        for site in SITES:
            eventually(lambda s=site: study in shell(f"kubectl exec {s}-0 -- steadfed site list state", None), 300)

    write_tables(tmp_path)
    (tmp_path / "deploy").symlink_to(Path(__file__).parents[2] / "deploy")
    install, offer, approve, fetch = (lines for place, lines in blocks("cluster.md") if "Kubernetes" in place)
    assert "PodSecurity" not in shell(install)
    assert 'violates PodSecurity "restricted' in shell('kubectl run plain --image "$IMAGE"', 1)
    eventually(lambda: all_connected(hub_status()), 300)
    shell(offer)
    until_heard("heart")
    shell(approve)
    shell(fetch)
    assert accuracy_at_cleveland(tmp_path) > 0.75
    assert (tmp_path / "heart-at-the-hub/report.html").exists()
    assert not rounds(tmp_path / "heart-at-the-hub")[-1]["missing"]

    (tmp_path / "auto.yaml").write_text("approve: auto\n")
    shell("""
        helm uninstall va --wait
        kubectl delete pod hub-0
        helm install va deploy/helm --set role=site --set image="$IMAGE" --set-file site.policy=auto.yaml --wait
        kubectl rollout status statefulset/hub
        kubectl exec hub-0 -- steadfed hub submit hub heart.yaml --name again --set rounds=20 --wait 600
    """)
    until_heard("again")
    for site in set(SITES) - {"va"}:
        shell(f"kubectl exec {site}-0 -- steadfed site approve state again")
    shell("kubectl exec hub-0 -- steadfed hub wait hub again --timeout 300")
    assert hub_status()["studies"]["again"]["sites"] == dict.fromkeys(SITES, "approved")
    assert set(shell("kubectl get pods -o jsonpath='{..restartCount}'").split()) == {"0"}
