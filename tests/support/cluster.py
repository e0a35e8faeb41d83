"""An experiment over TLS as separate processes, which a test can kill and restart."""

import contextlib
from dataclasses import replace
from pathlib import Path

from steadfed._experiment.scores import summarise
from steadfed._launch import jobs
from steadfed._launch.processes import reserved_port
from steadfed._launch.roles import ServerJob, WorkerJob
from steadfed._run import create, load_setup
from steadfed_runtime import events
from steadfed_runtime.authority import Authority
from steadfed_runtime.wire.options import Address
from support.wire import Proxy


def _run_job(name):
    events.log_to_stdout(as_json=True)
    (ServerJob if name == "server" else WorkerJob).model_validate_json(Path(f"{name}.json").read_bytes()).run()


class Cluster(contextlib.ExitStack):
    """The process `worker-0` reaches the coordinator through `proxy`."""

    def __init__(self, processes, experiment, workers=2, keepalive=60):
        super().__init__()
        self._processes, folder = processes, processes.folder
        self.setup, self.out = load_setup(experiment, {}), folder / "run"
        create(self.setup, self.out)
        authority = Authority.create(folder / "authority", [])
        sites = [replace(site, certs=folder / site.name) for site in self.setup.write_sites(folder, self.out)]
        for site in sites:
            authority.enrol(site.name, site.certs)
        honest, attackers = jobs.spread(self.setup, sites, workers)
        address = self.enter_context(reserved_port())
        taps = [self.enter_context(reserved_port())] if self.setup.needs_tap else []
        self.proxy = self.enter_context(contextlib.closing(Proxy(str(address))))
        federation = self.setup.federation
        self.jobs = {
            "server": ServerJob(federation=federation, out=self.out, listen=address, wait=120, certs=authority.folder)
        }
        for index, group in enumerate(honest):
            route = address if index else Address.parse(self.proxy.address, "")
            self.jobs[f"worker-{index}"] = jobs.worker_job(self.setup, group, route, taps, "cpu")
        if attackers:
            everyone = [site for group in attackers for site in group]
            self.jobs["adversary"] = jobs.adversary_job(self.setup, everyone, address, taps, 0, "cpu")
        self.running = {}
        for name, job in self.jobs.items():
            job = job.model_copy(update={"keepalive": keepalive, "device": "cpu"})
            (folder / f"{name}.json").write_text(job.model_dump_json())
            self.start(name)

    def start(self, name):
        self.running[name] = self._processes.start(name, program=_run_job)

    def crash(self, name):
        self.running[name].kill()
        self.start(name)

    def reach(self, round_number):
        server = self.running["server"]
        server.until(lambda: (done := server.events("round")) and done[-1]["round"] >= round_number, 180)

    def finish(self):
        for command in self.running.values():
            command.wait()
        return summarise(self.setup, self.out)
