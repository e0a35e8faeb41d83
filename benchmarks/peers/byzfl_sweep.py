"""A sweep with ByzFL's clients and server, in the loop of its benchmark: `byzfl_sweep.py FILE ROUNDS HONEST F`.

Its own runner reads only data that torchvision has downloaded, and also augments it. Prints each cell's accuracy.
"""

import importlib
import json
import sys
from importlib.util import find_spec, module_from_spec
from itertools import product

import numpy as np
import torch
from torch.utils.data import DataLoader, TensorDataset

# ByzFL's package imports plotting libraries, which its training does not use.
sys.modules["byzfl"] = module_from_spec(find_spec("byzfl"))
byzfl = importlib.import_module("byzfl.fed_framework")

rows, (rounds, honest, f) = np.load(sys.argv[1]), map(int, sys.argv[2:])
x, y, is_train = (torch.from_numpy(rows[name]) for name in ("x", "y", "is_train"))
MODEL = {"model_name": "fc_mnist", "device": "cpu", "weight_decay": 0.0, "milestones": [], "learning_rate_decay": 1.0}
MODEL |= {"learning_rate": 0.1, "optimizer_name": "SGD"}
CLIENT = {"loss_name": "NLLLoss", "LabelFlipping": False, "nb_labels": 10, "momentum": 0.9}
DEFENCES = {"nnm+trimmed_mean": (["NNM"], "TrMean"), "median": ([], "Median")}
ATTACKS = {"none": "NoAttack", "ipm": "InnerProductManipulation", "alie": "ALittleIsEnough"}


def cell(defence: str, attack: str) -> float:
    torch.manual_seed(0)
    pre, rule = DEFENCES[defence]
    steps = [{"name": name, "parameters": {"f": f}} for name in (*pre, rule)]
    test = DataLoader(TensorDataset(x[~is_train], y[~is_train]), 1024)
    server = byzfl.Server(MODEL | {"aggregator_info": steps[-1], "pre_agg_list": steps[:-1], "test_loader": test})
    parts = zip(x[is_train].chunk(honest), y[is_train].chunk(honest), strict=True)
    loaders = [DataLoader(TensorDataset(*part), 32, shuffle=True) for part in parts]
    clients = [
        byzfl.Client(MODEL | CLIENT | {"training_dataloader": loader, "store_per_client_metrics": False})
        for loader in loaders
    ]
    attacker = byzfl.ByzantineClient({"name": ATTACKS[attack], "f": f * (attack != "none"), "parameters": {}})
    for _ in range(rounds):
        model = server.get_dict_parameters()
        for client in clients:
            client.set_model_state(model)
            client.compute_gradients()
        momenta = [client.get_flat_gradients_with_momentum() for client in clients]
        server.update_model_with_gradients(momenta + attacker.apply_attack(momenta))
    return float(server.compute_test_accuracy())


print(json.dumps([cell(*each) for each in product(DEFENCES, ATTACKS)]))
