"""Every head with every method and compression, under an attack that ruins plain averaging."""

from itertools import product

from support.experiments import rounds, run_small

# The training loss to beat. The first round leaves about 1.2, 0.66, 0.69 and 0.53.
HEADS = {"shared": 1.0, "ridge": 0.6, "sgd": 0.65, "shrink": 0.5}
METHODS = {
    "momentum": {"kind": "momentum", "lr": 0.05, "beta": 0.5, "local_steps": 2},
    "clipped": {"kind": "momentum", "lr": 0.1, "beta": 0.5, "clip": 1},
    "marina": {"kind": "marina", "lr": 0.05, "p": 0.3, "clip": 0.5, "full_batch_size": 64},
    "plus": {"kind": "marina", "lr": 0.05, "p": 0.3, "clip": 0.5, "plus": True},
}

COMPRESSIONS = {
    "none": "none",
    "independent": {"kind": "randk", "ratio": 0.3},
    "shared": {"kind": "randk", "ratio": 0.3, "shared_mask": True},
    "quantize": {"kind": "quantize", "bits": 6},
}

WHOLE_VECTOR_RULES = ["geometric_median", "krum", "multi_krum", "mda", "centered_clip"]

COMBINATIONS = list(product(HEADS, METHODS, COMPRESSIONS))
# A Latin square: any two choices meet in one of these.
PAIRWISE = [
    (head, method, list(COMPRESSIONS)[(i + j) % len(COMPRESSIONS)])
    for (i, head), (j, method) in product(enumerate(HEADS), enumerate(METHODS))
]


def learns(folder, combination, changes=None):
    """Whether 15 rounds beat the head's mark. The defence varies with the combination."""
    index, (head, method, compression) = COMBINATIONS.index(combination), combination
    rules = WHOLE_VECTOR_RULES if compression == "independent" else [*WHOLE_VECTOR_RULES, "median", "trimmed_mean"]
    settings = {
        "model.head": head,
        "method": METHODS[method],
        "compression": COMPRESSIONS[compression],
        "defence": {"f": 1, "aggregator": rules[index // 2 % len(rules)], "pre": [["nnm"], ["arc"], []][index % 3]},
        "cohort.size": 5,
        "byzantine": [{"clients": 1, "knowledge": "all", "attack": {"kind": "ipm", "scale": 1000}}],
    } | (changes or {})
    found = run_small(folder, settings | {"rounds": 15, "evaluate_every": 15}).summary
    assert not any(record["rejected"] or record["failed"] for record in rounds(folder))
    return found["train_loss"] < HEADS[head]
