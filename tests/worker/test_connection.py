"""A worker's side of the stream, against real coordinators and against ones that misbehave."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from steadfed._launch.roles import read_federation
from steadfed_runtime.wire import federation_pb2 as pb
from support.experiments import server_file
from support.wire import site_tables, worker


@contextlib.contextmanager
def impostor(frames):
    """The address of a server that answers every stream with these frames; with None, one with no such service."""

    def session(requests, _context):
        yield from (frame.SerializeToString() for frame in frames)
        list(requests)

    server = grpc.server(ThreadPoolExecutor(2))
    if frames is not None:
        handlers = {"Session": grpc.stream_stream_rpc_method_handler(session)}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("steadfed.Federation", handlers)])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        server.stop(0)


def welcome(plan):
    return pb.Down(welcome=pb.Welcome(version=1, size=len(plan)), data=plan)


@pytest.mark.parametrize(
    ("frames", "status", "message"),
    [
        (lambda plan: None, 2, "not a steadfed coordinator"),
        (lambda plan: [pb.Down(task=pb.Task())], 1, "Welcome must follow Hello"),
        (lambda plan: [pb.Down(welcome=pb.Welcome(size=2**40))], 1, "Welcome must follow Hello"),
        (lambda plan: [welcome(b"{}")], 2, "does not understand the coordinator's settings"),
        (lambda plan: [welcome(plan), welcome(plan)], 1, "only tasks that fit the model"),
        (lambda plan: [welcome(plan), pb.Down(task=pb.Task(size=2**40))], 1, "only tasks that fit the model"),
    ],
)
def test_a_worker_leaves_a_server_that_breaks_the_protocol(tmp_path, roles, frames, status, message):
    file = server_file(tmp_path / "s.yaml", "abc", {"schema": site_tables(tmp_path, "a")})
    with impostor(frames(read_federation(file, {}).plan("run").model_dump_json().encode())) as address:
        assert message in worker(roles, address, "a").wait(status)


def test_a_worker_hears_why_the_coordinator_gave_up(tmp_path, roles):
    settings = {"schema": site_tables(tmp_path, "a"), "defence.f": 0, "method.lr": 1000, "rounds": 100}
    server = roles.server(server_file(tmp_path / "s.yaml", "a", settings))
    site = worker(roles, server.address, "a")
    assert site.wait(1) == f"the coordinator stopped: {server.wait(1)}"
    assert "diverged" in site.output
