"""A client written straight from the protocol's specification, and a TCP proxy that counts."""

import contextlib
import queue
import socket
import threading
import time

import grpc
import numpy as np

from steadfed_runtime.wire import federation_pb2 as pb

MIB = 2**20


class RawClient:
    def __init__(self, address, name, version=1, credentials=None):
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        if credentials is None:
            self.channel = grpc.insecure_channel(address, options)
        else:
            self.channel = grpc.secure_channel(address, credentials, options)
        self._outbox = queue.Queue()
        session = self.channel.stream_stream("/steadfed.Federation/Session")
        self.call = session(iter(self._outbox.get, None), timeout=120)
        if name is not None:
            self.send(pb.Up(hello=pb.Hello(version=version, name=name)))

    def send(self, frame):
        self._outbox.put(frame if isinstance(frame, bytes) else frame.SerializeToString())

    def read(self):
        """A head, and its whole payload."""
        frame = pb.Down.FromString(next(self.call))
        head = getattr(frame, frame.WhichOneof("head"))
        data = frame.data
        while len(data) < getattr(head, "size", 0):
            data += pb.Down.FromString(next(self.call)).data
        return head, data

    def join(self):
        self.plan = self.read()[1]
        self.send(pb.Up(ready=pb.Ready()))
        return self

    def reply(self, task, values):
        data = np.asarray(values, dtype="<f4").tobytes()
        self.send(pb.Up(reply=pb.Reply(round=task.round, kind=task.kind, size=len(data)), data=data[:MIB]))
        for start in range(MIB, len(data), MIB):
            self.send(pb.Up(data=data[start : start + MIB]))

    def score(self, task, metric=1.0):
        self.send(pb.Up(reply=pb.Reply(round=task.round, kind=task.kind, score=pb.Score(metric=metric))))

    def serve(self, answer):
        """In a thread, call `answer(task, x)` for each training task until the stream ends."""

        def loop():
            with contextlib.suppress(grpc.RpcError, StopIteration, ValueError):
                while isinstance((message := self.read())[0], pb.Task):
                    task, data = message
                    if task.kind >= pb.EVALUATE:
                        self.score(task)
                    elif (values := answer(task, np.frombuffer(data, "<f4"))) is not None:
                        self.reply(task, values)
            self.close()

        threading.Thread(target=loop, daemon=True).start()
        return self

    def refusal(self):
        """The status that ends the stream."""
        with contextlib.suppress(grpc.RpcError):
            for _ in self.call:
                pass
        status = self.call.code(), self.call.details()
        self.close()
        return status

    def close(self):
        self._outbox.put(None)
        self.channel.close()


def pull_to_one(_task, x):
    """The gradient of ‖x − 1‖²/2."""
    return x - 1


class Proxy:
    """Forwards loopback connections. It can swallow all traffic, or that of flows that were idle too long."""

    def __init__(self, address, idle_limit=None):
        host, port = address.rsplit(":", 1)
        self._target, self._idle_limit = (host, int(port)), idle_limit
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.flows = []
        self.swallow = False
        threading.Thread(target=self._accept, daemon=True).start()

    def total(self, direction):
        return sum(flow[direction] for flow in self.flows)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    server = socket.create_connection(self._target)
                except OSError:
                    client.close()
                    continue
                self.flows.append(flow := {"up": 0, "down": 0, "dead": False, "last": time.monotonic()})
                for source, sink, direction in ((client, server, "up"), (server, client, "down")):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=(source, sink, flow, direction), daemon=True).start()

    def _pump(self, source, sink, flow, direction):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                idle, flow["last"] = time.monotonic() - flow["last"], time.monotonic()
                flow["dead"] |= self.swallow or (self._idle_limit is not None and idle > self._idle_limit)
                if not flow["dead"]:
                    sink.sendall(data)
                    flow[direction] += len(data)
        if not flow["dead"]:
            with contextlib.suppress(OSError):
                sink.shutdown(socket.SHUT_WR)

    def close(self):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()


def site_tables(folder, names):
    rng = np.random.default_rng(0)
    for name in names:
        x = rng.normal(size=(60, 2))
        lines = [f"{a},{b},{2 * a - b}" for a, b in x]
        (folder / f"{name}.csv").write_text("\n".join(["a,b,y", *lines]))
    return {"task": "regression", "target": "y", "columns": {"a": "number", "b": "number"}, "standardize": False}


def worker(starter, address, name, *arguments):
    """`starter` is the `roles` or the `processes` fixture."""
    return starter.start(
        "worker", "--server", address, "--data", f"{name}.csv", "--state", name, "--log", "json", *arguments
    )
