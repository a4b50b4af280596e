"""`fedgeom site`, with faults at chosen exchanges: python faulty_site.py 2=nan,3=kill ARGUMENTS..."""

import os
import signal
import sys
import time

from fedgeom.cli import main
from fedgeom.core.record import decode, encode, map_leaves
from fedgeom.engines.remote.flower import site_client

faults = {int(turn): fault for turn, fault in (pair.split("=") for pair in sys.argv.pop(1).split(","))}
answer = site_client.Spoke.answer


def answer_badly(self, content):
    record = decode(content)

    def spoil(change):
        reply = map_leaves(lambda own: change(own) if hasattr(own, "shape") else own, record["reply"])
        return encode(record | {"reply": reply})

    match faults.pop(record["turn"], None) if record["kind"] == "step" else None:
        case "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        case "lose":
            raise site_client.httpx.ReadError("The line broke.")
        case "nan":
            content = spoil(lambda own: own * float("nan"))
        case "shape":
            content = spoil(lambda own: own[..., :1] if own.ndim else own)
        case "slow":
            time.sleep(20)
    answer(self, content)


site_client.Spoke.answer = answer_badly
main()
