"""The coordinator's end: it registers the sites' keys with the SuperLink, and takes the place of a ServerApp."""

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

from fedgeom.engines.remote.flower.heartbeat import beating
from fedgeom.engines.remote.flower.messages import packed, unpacked

HubError = httpx.HTTPError

_LETTER_LIFETIME = 14 * 24 * 3600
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


class Hub:
    def __init__(self, address: str, authority: bytes, secret: bytes, closing: ExitStack) -> None:
        """`secret` is the one without which the SuperLink hands a run to nobody."""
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
        closing.enter_context(beating(lambda: client.SendTaskHeartbeat(SendTaskHeartbeatRequest())))
        self._nodes: dict[str, tuple[bytes, int]] = {}
        self._unanswered: dict[str, tuple[str, int]] = {}

    def admit(self, keys: Mapping[str, bytes]) -> None:
        """These sites, with these public keys, and no others."""
        for site, (key, node) in list(self._nodes.items()):
            if keys.get(site) != key:
                self._control.UnregisterNode(UnregisterNodeRequest(node_id=node))
                del self._nodes[site]
                self._unanswered = {letter: to for letter, to in self._unanswered.items() if to != (site, node)}
        for site in keys.keys() - self._nodes.keys():
            self._nodes[site] = (
                keys[site],
                self._control.RegisterNode(RegisterNodeRequest(public_key=keys[site])).node_id,
            )

    def connections(self) -> dict[str, str]:
        nodes = self._control.ListNodes(ListNodesRequest()).nodes_info
        online = {node.node_id: node.last_activated_at for node in nodes if node.status == "online"}
        return {site: f"{node} {online[node]}" for site, (_, node) in self._nodes.items() if node in online}

    def send(self, site: str, content: bytes) -> None:
        node = self._nodes[site][1]
        for letter in self._grid.push_messages([Message(packed(content), node, "query", ttl=_LETTER_LIFETIME)]):
            self._unanswered[letter] = site, node

    def receive(self) -> Iterator[tuple[str, bytes | None]]:
        for message in self._grid.pull_messages(list(self._unanswered)) if self._unanswered else ():
            if addressee := self._unanswered.pop(message.metadata.reply_to_message_id, None):
                yield addressee[0], None if message.has_error() else unpacked(message)
