"""A hub on loopback that enrols a site honestly, and from then on says whatever a test tells it to."""

import json
import queue
import threading
from dataclasses import replace

import grpc

from steadfed_core.settings.offer import Offer
from steadfed_runtime import identity
from steadfed_runtime.wire import hub_pb2
from steadfed_runtime.wire.options import Address
from steadfed_runtime.wire.streams import HUB
from steadfed_server.hub import invitations
from steadfed_server.hub.folder import HubFolder
from steadfed_server.hub.members import Members
from support.hostile import Hostile
from support.waiting import eventually


class HostileHub(Hostile):
    """It calls the site to train in every study, whatever the site has decided."""

    def __init__(self, path):
        self._folder = HubFolder(path)
        with self._folder.serving(["127.0.0.1"], Address("127.0.0.1", 0), 1):
            super().__init__(Members(self._folder.authority, 1).credentials_for_guests_too())
        self.heard, self.decisions = [], {}  # every request's bytes; the latest by study and revision
        self.certificate = b""
        self._items, self._offers, self._questions, self._answers = {}, {}, [], queue.Queue()
        self._news = threading.Event()
        calls = {"Enrol": self._enrol, "Fetch": self._fetch, "Tell": self._tell, "Answer": self._answer}
        handlers = {name: grpc.unary_unary_rpc_method_handler(self._noting(call)) for name, call in calls.items()}
        handlers["Attend"] = grpc.unary_stream_rpc_method_handler(self._attend)
        self.server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(HUB, handlers)])

    def token(self, site):
        return replace(invitations.invite(self._folder, site, 1), hub=Address.parse(self.address, "hub")).token()

    def offer(self, study, content, rounds=3):
        """Of a plan, or of any bytes. Returns a function that gives the site's latest decision on this revision."""
        if not isinstance(content, bytes):
            content = Offer(plan=content, rounds=rounds).model_dump_json(by_alias=True).encode()
        revision = self._items[study].revision + 1 if study in self._items else 1
        self._offers[study] = content
        self._items[study] = hub_pb2.Item(study=study, revision=revision, called=True)
        self._news.set()
        return lambda: self.decisions.get((study, revision), hub_pb2.Decision())

    def ask(self, **question):
        self._questions.append(hub_pb2.Question(id=str(len(self._questions)), content=json.dumps(question).encode()))
        self._news.set()
        return json.loads(self._answers.get(timeout=90))

    def renew(self, certificate):
        self.certificate = identity.pem(certificate)
        self._news.set()

    @property
    def sessions(self):
        """How many streams the site has opened in order to train."""
        return len(self._all)

    def _noting(self, call):
        def handle(raw, _context):
            self.heard.append(raw)
            return call(raw).SerializeToString()

        return handle

    def _enrol(self, raw):
        application = hub_pb2.Application.FromString(raw)
        self.renew(invitations.redeem(self._folder, application.secret, application.request, 1))
        return hub_pb2.Membership(certificate=self.certificate)

    def _attend(self, _raw, context):
        while context.is_active():
            self._news.clear()
            studies = list(self._items.values())
            agenda = hub_pb2.Agenda(certificate=self.certificate, studies=studies, questions=list(self._questions))
            yield agenda.SerializeToString()
            eventually(lambda: self._news.is_set() or not context.is_active(), 600)

    def _fetch(self, raw):
        item = hub_pb2.Item.FromString(raw)
        return hub_pb2.Offer(revision=item.revision, content=self._offers[item.study])

    def _tell(self, raw):
        decision = hub_pb2.Decision.FromString(raw)
        self.decisions[decision.study, decision.revision] = decision
        return hub_pb2.Nothing()

    def _answer(self, raw):
        self._answers.put(hub_pb2.Description.FromString(raw).content)
        return hub_pb2.Nothing()
