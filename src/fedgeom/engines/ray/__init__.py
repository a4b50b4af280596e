"""Ray, to spread a simulation over cores, GPUs and machines. Private.

Ray runs whatever it is sent, so a cluster must be one trusted network. It is never for traffic between organisations.
"""

import os

from fedgeom.utils.extras import require_extra

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")  # Under `uv run` it uploads the working folder.

require_extra("ray")
