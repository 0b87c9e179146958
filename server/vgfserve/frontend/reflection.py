"""Server reflection, over both our descriptors and KServe's."""

from collections.abc import Iterable
from typing import Any

import grpc
from google.protobuf import descriptor_pool
from grpc_reflection.v1alpha import reflection

from vgfserve.frontend.kserve import POOL


class _BothPools:
    """KServe's descriptors have their own pool, since tritonclient puts the same names in the default."""

    def __getattr__(self, lookup: str) -> Any:
        def find(*arguments: object) -> Any:
            try:
                return getattr(POOL, lookup)(*arguments)
            except KeyError:
                return getattr(descriptor_pool.Default(), lookup)(*arguments)

        return find


def add_reflection(server: grpc.aio.Server, services: Iterable[str]) -> None:
    reflection.enable_server_reflection([*services, reflection.SERVICE_NAME], server, _BothPools())
