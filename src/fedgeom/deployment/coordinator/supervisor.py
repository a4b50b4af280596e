"""Runs a server so that it ends with the coordinator, even a killed one. `servers.py` starts this file as a program."""

import os
import signal
import subprocess
import sys
import threading
import time

_GRACE = 5


def main() -> int:
    """Run the command in the arguments until standard input closes, and return its exit status."""
    child = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL)

    def watch() -> None:
        os.read(0, 1)
        child.terminate()
        time.sleep(_GRACE)
        child.kill()

    signal.signal(signal.SIGTERM, lambda *_: child.terminate())
    threading.Thread(target=watch, daemon=True).start()
    return child.wait()


if __name__ == "__main__":
    sys.exit(main())
