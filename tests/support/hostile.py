"""A coordinator on loopback that says whatever a test tells it to, and keeps all that it hears."""

import contextlib
import queue
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np

from steadfed_core.settings.federation import Plan
from steadfed_runtime.wire import federation_pb2 as pb
from support.tables import write

SECRET = "Ada Quill"


def clinic(path):
    """60 rows. One of them has a ward of its own, and `hiv` is the column to protect."""
    rng = np.random.default_rng(0)
    wards = [SECRET, *rng.choice(["north", "south"], 59)]
    rows = [f"{rng.integers(30, 80)},{ward},{i % 2},{int(i % 3 == 0)}" for i, ward in enumerate(wards)]
    return write(path, "age,ward,hiv,ill", *rows)


def plan(data=None, **keys):
    schema = {"task": "regression", "target": "ill", "columns": {"age": "number"}} | (data or {})
    method = {"kind": "momentum", "lr": 0.1}
    values = {"run_id": "r", "seed": 0, "threads": 1, "deadline": 60, "compression": "none", "method": method}
    return Plan.model_validate(values | {"data": schema, "model": {"backbone": "identity"}} | keys)


class Session:
    """One stream of a site's."""

    def __init__(self, requests):
        self._requests, self.outbox = requests, queue.Queue()

    def _ask(self, frame):
        """The site's next frame; None if it hangs up instead."""
        self.outbox.put(frame.SerializeToString())
        return self.hear()

    def hear(self):
        with contextlib.suppress(grpc.RpcError, StopIteration):
            return pb.Up.FromString(next(self._requests))

    def welcome(self, plan, rounds=3):
        text = plan.model_dump_json().encode()
        self.outbox.put(
            pb.Down(welcome=pb.Welcome(version=1, size=len(text), rounds=rounds), data=text).SerializeToString()
        )

    def summary(self):
        return self._ask(pb.Down(task=pb.Task(kind=pb.SUMMARY)))

    def task(self, number, x=(0, 0), kind=pb.MOMENTUM):
        data = np.array(x, "<f4").tobytes()
        return self._ask(
            pb.Down(task=pb.Task(round=number, kind=kind, model=pb.Model(vectors=1), size=len(data)), data=data)
        )

    def hang_up(self):
        self.outbox.put(None)


class Hostile(contextlib.AbstractContextManager):
    def __init__(self, credentials=None):
        self._sessions, self._all = queue.Queue(), []
        self.server = grpc.server(ThreadPoolExecutor(8))
        handlers = {"Session": grpc.stream_stream_rpc_method_handler(self._serve)}
        self.server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("steadfed.Federation", handlers)])
        if credentials is None:
            self.address = f"127.0.0.1:{self.server.add_insecure_port('127.0.0.1:0')}"
        else:
            self.address = f"127.0.0.1:{self.server.add_secure_port('127.0.0.1:0', credentials)}"

    def __enter__(self):
        self.server.start()
        return self

    def __exit__(self, *_):
        for session in self._all:
            session.hang_up()
        self.server.stop(0)

    def _serve(self, requests, _context):
        self._all.append(session := Session(requests))
        self._sessions.put(session)
        yield from iter(session.outbox.get, None)

    def greet(self, plan, rounds=3):
        """The site's next stream, after Hello and Welcome."""
        session = self._sessions.get(timeout=60)
        assert session.hear().HasField("hello")
        session.welcome(plan, rounds)
        return session

    def joined(self, plan, rounds=3):
        session = self.greet(plan, rounds)
        assert session.hear().HasField("ready")
        return session
