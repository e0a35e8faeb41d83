"""Opens a site's streams to the coordinator: over TLS if it has a bundle, and through its link's profile."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Self

import grpc

from steadfed_core.errors import InputError
from steadfed_runtime import identity
from steadfed_runtime.wire.options import Address, Options, client_options
from steadfed_runtime.wire.streams import SESSION, STUDY, Call
from steadfed_worker.site import Site
from steadfed_worker.transport.shaper import shaped


@dataclass(frozen=True)
class Dialling:
    server: Address
    keepalive: float
    study: str | None = None  # if the server is a hub


class Dialer:
    def __init__(self, site: Site, dialling: Dialling) -> None:
        self.server = self._target = dialling.server
        self.bundle = None if site.certs is None else identity.Bundle.read(site.certs)
        self._link, self._keepalive = site.link, dialling.keepalive
        self._metadata = None if dialling.study is None else [(STUDY, dialling.study)]
        self._stack = contextlib.AsyncExitStack()

    async def __aenter__(self) -> Self:
        if self._link is not None:
            self._target = await self._stack.enter_async_context(shaped(self.server, self._link))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    @contextlib.asynccontextmanager
    async def stream(self) -> AsyncIterator[Call]:
        """On a connection of its own."""
        options, bundle = client_options(self._target, self._keepalive), self.bundle
        if bundle is None:
            channel = grpc.aio.insecure_channel(str(self._target), options)
        else:
            with contextlib.suppress(InputError):  # it may have been renewed
                bundle = self.bundle = identity.Bundle.read(bundle.folder)
            if self._link is not None:
                options.append(("grpc.ssl_target_name_override", self.server.host))
            channel = secure_channel(self._target, bundle, options)
        async with channel:
            yield channel.stream_stream(SESSION)(metadata=self._metadata)


def secure_channel(target: Address, bundle: identity.Bundle, options: Options) -> grpc.aio.Channel:
    credentials = grpc.ssl_channel_credentials(
        identity.pem(bundle.authority), bundle.key_pem, identity.pem(bundle.certificate)
    )
    return grpc.aio.secure_channel(str(target), credentials, options)
