"""Runs a site of a standing consortium in this process: it enrols, and then serves each study as a worker would."""

import contextlib
from dataclasses import dataclass, replace
from pathlib import Path

from steadfed_core.settings.plugin import Plugin
from steadfed_core.settings.pretrained import Pretrained
from steadfed_core.settings.variant import blaming
from steadfed_runtime import events, web
from steadfed_runtime.invitation import Invitation
from steadfed_runtime.process import run_loop
from steadfed_runtime.wire.options import Address
from steadfed_worker.agent.agent import Agent
from steadfed_worker.agent.membership import Membership, enter, holding
from steadfed_worker.agent.study_folder import folder_for
from steadfed_worker.consent.desk import Desk
from steadfed_worker.site import Consent, Disclosure, OwnCode, Site


@dataclass(frozen=True)
class StandingSite:
    site: Site  # with STATE as its folder. Its name and certificate come from enrolling
    invitation: Invitation | None
    hub: Address | None
    policy: Path | None
    code: OwnCode
    status: Address | None
    device: str
    keepalive: float

    def run(self) -> None:
        """Until it is stopped, or the hub shuts it out."""
        with holding(self.site.state):
            run_loop(self._main(Desk.open(self.site.state, self.policy, self.code, self.site.account)))

    async def _main(self, desk: Desk) -> None:
        async with contextlib.AsyncExitStack() as stack:
            if self.status is not None:
                await stack.enter_async_context(web.serving(self.status, {}))
            membership = await enter(self.site.state, self.invitation, self.hub, self.keepalive)
            await self._agent(membership, desk).run()

    def _agent(self, membership: Membership, desk: Desk) -> Agent:
        """torch is imported only now, so that a bad token is refused at once."""
        from steadfed._drafting.describe import answer
        from steadfed_runtime.devices import choose_device
        from steadfed_worker.transport.dialer import Dialling
        from steadfed_worker.transport.host import Host

        device, state, data = choose_device(self.device), self.site.state, self.site.data
        assert data is not None

        async def train(study: str) -> None:
            plan = desk.received(study).offer.plan
            folder, consent = folder_for(state, study, plan.run_id), Consent(state, study)
            site = replace(self.site, name=membership.site, state=folder, certs=membership.certs, consent=consent)
            # One site may serve studies that need its --backbone and studies that do not.
            needed = Plugin if isinstance(self.code.backbone, Plugin) else Pretrained
            code = self.code if isinstance(plan.model.backbone, needed) else replace(self.code, backbone=None)
            with blaming(Plugin(name=name) for name in code.plugins):
                await Host(device, code, [], Disclosure()).run([site], Dialling(membership.hub, self.keepalive, study))
            events.emit("finished", f"it is complete; this site's folder for it is {folder}")

        def describe(question: bytes) -> bytes:
            return answer(Desk(state), data, question, str(membership.hub))

        return Agent(membership, desk, self.keepalive, train, describe)
