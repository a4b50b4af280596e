"""`fedgeom site`, with faults at chosen exchanges: python faulty_site.py 2=nan,3=kill ARGUMENTS..."""

import os
import signal
import sys
import time

from fedgeom.cli import main
from fedgeom.core.record import decode, encode, map_leaves
from fedgeom.engines.remote.flower import site_client

faults = {int(turn): fault for turn, fault in (pair.split("=") for pair in sys.argv.pop(1).split(","))}
answer = site_client.SiteClient.answer


def answer_badly(self, content):
    record = decode(content)

    def spoil(change):
        reply = map_leaves(lambda leaf: change(leaf) if hasattr(leaf, "shape") else leaf, record["reply"])
        return encode(record | {"reply": reply})

    match faults.pop(record["turn"], None) if record["kind"] == "step" else None:
        case "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        case "lose":
            raise site_client.httpx.ReadError("The line broke.")
        case "nan":
            content = spoil(lambda leaf: leaf * float("nan"))
        case "shape":
            content = spoil(lambda leaf: leaf[..., :1] if leaf.ndim else leaf)
        case "slow":
            time.sleep(20)
    answer(self, content)


site_client.SiteClient.answer = answer_badly
main()
