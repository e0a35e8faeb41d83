"""Adversaries that dial a coordinator over real sockets."""

from itertools import pairwise

import numpy as np

from steadfed._launch.processes import reserved_port
from support.experiments import rounds, server_file
from support.wire import RawClient


def test_adversaries_started_apart_find_out_that_they_are_a_majority(tmp_path, roles):
    file = server_file(tmp_path / "s.yaml", "axy", {"rounds": 12, "defence": {"aggregator": "mean"}})
    server, seen = roles.server(file), []
    attack = "{kind: majority_only, strike: {kind: scaling, scale: 0}}"  # so the model moves unless both strike
    with reserved_port() as first, reserved_port() as second:
        for name, own, other in (("x", first, second), ("y", second, first)):
            arguments = ("--name", name, "--attack", attack, "--against", file, "--listen", own, "--accomplice", other)
            roles.start("adversary", "--server", server.address, *arguments)
        RawClient(server.address, "a").join().serve(lambda _, x: seen.append(x.copy()) or 0 * x)
        server.wait()
    assert not any(record["missing"] or record["rejected"] for record in rounds(tmp_path / "run"))
    assert any(np.array_equal(*pair) for pair in pairwise(seen))
