"""Ray, to spread a simulation over cores, GPUs and machines. Private.

Ray runs whatever it is sent, so a cluster must be one trusted network. It is never for traffic between organisations.
"""

import os
from importlib.util import find_spec

from fedgeom.core.errors import InputError

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

if find_spec("ray") is None:
    raise InputError("This needs Ray. In fedgeom's source folder, run: pip install '.[ray]'")
