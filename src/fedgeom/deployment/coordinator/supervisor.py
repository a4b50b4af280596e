"""Runs a command until this program's input closes, as it does however the parent ends. Run it as a file."""

import os
import signal
import subprocess
import sys
import threading
import time

_GRACE = 5


def main() -> int:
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
