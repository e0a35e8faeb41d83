import html

import numpy as np

from support.browser import rendered
from support.experiments import server_file
from support.wire import RawClient

NAME = '<img src=x onerror="document.title=1337">'


def test_the_page_in_a_browser(tmp_path, roles):
    server = roles.server(server_file(tmp_path / "s.yaml", ["a", "b", NAME], {"rounds": 9, "evaluate_every": 1}))
    for name in "ab":
        RawClient(server.address, name).join().serve(lambda task, x: x - 1 if task.round < 4 else None)
    RawClient(server.address, NAME).join().serve(lambda _task, x: x * np.nan)
    server.until(lambda: len(server.events("evaluation")) == 3)
    page = rendered(server.event("status")["url"], tmp_path)
    assert "Round 3 of 9, 0 failed. 3 of 3 clients are connected." in page
    assert f"<td>{html.escape(NAME, quote=False)} (not_finite)</td>" in page
    assert "<img" not in page
