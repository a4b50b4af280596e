"""SCAFFOLD, which has memory at the sites. If its fuse exists, a process is killed at a site's second visit."""

import os
import signal
from pathlib import Path

from fedgeom.methods.baselines.scaffold import Scaffold


class Fragile(Scaffold):
    name = "fragile"
    fuse: str = ""

    def stages(self, task):
        *earlier, stage = super().stages(task)
        end, fuse = stage.end, Path(self.fuse)

        def end_or_die(visit, trained):
            if stage.memory(visit):
                try:
                    fuse.unlink()
                except FileNotFoundError:
                    return end(visit, trained)
                os.kill(os.getpid(), signal.SIGKILL)
            return end(visit, trained)

        stage.end = end_or_die
        return [*earlier, stage]
