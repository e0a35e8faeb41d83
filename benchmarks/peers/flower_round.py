"""Flower's gRPC server, or its idle clients: `flower_round.py server|clients ADDRESS CLIENTS D ROUNDS`."""

import json
import socket
import sys
import threading
import time
from itertools import pairwise
from typing import Any

import numpy as np
from flwr.client import NumPyClient, start_client
from flwr.common import ndarrays_to_parameters
from flwr.server import ServerConfig, start_server
from flwr.server.strategy import FedAvg

role, address = sys.argv[1:3]
clients, d, rounds = map(int, sys.argv[3:])
vector = np.zeros(d, dtype=np.float32)


class Timed(FedAvg):
    def __init__(self) -> None:
        start = ndarrays_to_parameters([vector])
        super().__init__(
            fraction_evaluate=0, min_fit_clients=clients, min_available_clients=clients, initial_parameters=start
        )
        self.ends: list[float] = []

    def aggregate_fit(self, *arguments: Any) -> Any:
        result = super().aggregate_fit(*arguments)
        self.ends.append(time.perf_counter())
        return result


class Idle(NumPyClient):
    def fit(self, parameters: Any, config: Any) -> Any:
        return [vector], 1, {}


if role == "server":
    strategy = Timed()
    start_server(server_address=address, config=ServerConfig(rounds), strategy=strategy)
    print(json.dumps([after - before for before, after in pairwise(strategy.ends)]))
else:
    host, port = address.split(":")
    for _ in range(600):  # Flower's clients give up if the server is not there yet
        with socket.socket() as probe:
            if probe.connect_ex((host, int(port))) == 0:
                break
        time.sleep(0.1)
    for _ in range(clients):
        options = {"server_address": address, "client": Idle().to_client(), "insecure": True}
        threading.Thread(target=start_client, kwargs=options).start()
