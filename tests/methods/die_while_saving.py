"""Run a study, and die by SIGKILL once the eleventh exchange is on disk but not yet committed.

By then every method has state on both sides: fedjoint has been estimating noise since the eighth."""

import json
import os
import signal
import sys

import fedgeom
from fedgeom.core import checkpoint

write_json = checkpoint.write_json


def write_or_die(path, content):
    if content["ledger"]["exchanges"] == 11:
        os.kill(os.getpid(), signal.SIGKILL)
    write_json(path, content)


checkpoint.write_json = write_or_die
fedgeom.run(**json.loads(sys.argv[1]), checkpoint_seconds=0, progress=False)
