"""The coordinator's client of the SuperLink. It registers the sites' keys, and takes the place of a ServerApp."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack

import httpx
from flwr.app import Message
from flwr.cli.build import build_fab_from_files
from flwr.common.serde import run_from_proto
from flwr.proto.control_pb2 import ListNodesRequest, RegisterNodeRequest, StartRunRequest, UnregisterNodeRequest
from flwr.proto.fab_pb2 import Fab
from flwr.proto.runtime_pb2 import AcquireTaskRequest, PullTaskInputRequest, SendTaskHeartbeatRequest
from flwr.supercore.constant import TaskType
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.interceptors import SuperExecAuthHttpInterceptor
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.grid import HttpGrid

from fedgeom.engines.remote.flower.heartbeat import heartbeats
from fedgeom.engines.remote.flower.messages import pack, unpack

LinkError = httpx.HTTPError

_MESSAGE_LIFETIME = 14 * 24 * 3600
_EMPTY_APP = b"""
[project]
name = "fedgeom"
version = "1.0.0"
description = "Flower wants an app for each run. Nothing loads this one."
license = "Apache-2.0"
[tool.flwr.app]
publisher = "fedgeom"
[tool.flwr.app.components]
serverapp = "unused:app"
clientapp = "unused:app"
"""


class CoordinatorClient:
    """Sends and receives through the SuperLink at `address`, whose certificate `authority` has signed."""

    def __init__(self, address: str, authority: bytes, secret: bytes, closing: ExitStack) -> None:
        """Start a Flower run and take it over, which the SuperLink allows only to the holder of `secret`."""
        self._control = closing.enter_context(ControlHttpClient.from_server_address(address, False, authority, []))
        self._control.StartRun(
            StartRunRequest(fab=Fab(content=build_fab_from_files({"pyproject.toml": _EMPTY_APP})[0]))
        )
        proof = SuperExecAuthHttpInterceptor(
            master_secret=secret, protected_methods={"/flwr.proto.Runtime/AcquireTask"}
        )
        with RuntimeHttpClient.from_server_address(address, False, authority, [proof]) as runtime:
            token = runtime.AcquireTask(AcquireTaskRequest(supported_task_types=[TaskType.SERVER_APP])).token
        self._grid = HttpGrid(address, root_certificates=authority, token=token)
        self._grid._retry_invoker.max_tries = 1  # Or it would wait for a dead SuperLink for ever.
        closing.callback(self._grid.close)
        client = self._grid._runtime_client
        task = client.PullTaskInput(PullTaskInputRequest())
        TaskIdentity.task_id, TaskIdentity.run_id, TaskIdentity.node_id = (
            task.task_id,
            task.run.run_id,
            task.context.node_id,
        )
        self._grid.set_run(run_from_proto(task.run))
        closing.enter_context(heartbeats(lambda: client.SendTaskHeartbeat(SendTaskHeartbeatRequest())))
        self._nodes: dict[str, tuple[bytes, int]] = {}
        self._unanswered: dict[str, tuple[str, int]] = {}

    def admit(self, keys: Mapping[str, bytes]) -> None:
        """Register these sites with these public keys, and unregister all others."""
        for site, (key, node) in list(self._nodes.items()):
            if keys.get(site) != key:
                self._control.UnregisterNode(UnregisterNodeRequest(node_id=node))
                del self._nodes[site]
                self._unanswered = {message: to for message, to in self._unanswered.items() if to != (site, node)}
        for site in keys.keys() - self._nodes.keys():
            self._nodes[site] = (
                keys[site],
                self._control.RegisterNode(RegisterNodeRequest(public_key=keys[site])).node_id,
            )

    def connections(self) -> dict[str, str]:
        """Return, for each site that is online, a text that changes whenever it reconnects."""
        nodes = self._control.ListNodes(ListNodesRequest()).nodes_info
        online = {node.node_id: node.last_activated_at for node in nodes if node.status == "online"}
        return {site: f"{node} {online[node]}" for site, (_, node) in self._nodes.items() if node in online}

    def send(self, site: str, content: bytes) -> None:
        """Leave a message at the SuperLink for the site to fetch."""
        node = self._nodes[site][1]
        for message in self._grid.push_messages([Message(pack(content), node, "query", ttl=_MESSAGE_LIFETIME)]):
            self._unanswered[message] = site, node

    def receive(self) -> Iterator[tuple[str, bytes | None]]:
        """Yield each new answer with its site, or None in place of one that will not come."""
        for message in self._grid.pull_messages(list(self._unanswered)) if self._unanswered else ():
            if addressee := self._unanswered.pop(message.metadata.reply_to_message_id, None):
                yield addressee[0], None if message.has_error() else unpack(message)
