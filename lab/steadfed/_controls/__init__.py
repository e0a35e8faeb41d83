"""Was joining worth it? The same clients and test rows, without the federation's backbone or heads.

Every choice is made on a quarter of each client's training rows, never on its test rows.
"""

from typing import Any

from steadfed._controls.alone import frozen_backbone, local_only
from steadfed._controls.common import common_model
from steadfed._experiment.scores import describe
from steadfed._experiment.setup import Setup
from steadfed_core.settings.federation import Plan
from steadfed_runtime import events
from steadfed_runtime.devices import choose_device, kept_flags, limited_threads
from steadfed_runtime.memory import explaining_memory


@kept_flags()
@explaining_memory()
def run_controls(setup: Setup, plan: Plan, device_name: str) -> dict[str, Any]:
    """`plan` is the finished run's, with its scaling."""
    device, metric, found = choose_device(device_name), plan.headline, {}
    with limited_threads(plan.threads):
        for name, control in (("local_only", local_only), ("frozen_backbone", frozen_backbone)):
            events.emit("control", f"training the control {name}")
            found[name] = describe(metric, control(setup, plan, device))
        events.emit("control", "training the control common_model")
        scores, lr = common_model(setup, plan, device_name)
    return found | {"common_model": describe(metric, scores) | {"lr": lr}}
