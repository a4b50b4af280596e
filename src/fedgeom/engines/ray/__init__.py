"""Ray, to spread a simulation over cores, GPUs and machines. Private.

Ray runs whatever it is sent, so a cluster must be one trusted network. It is never for traffic between organisations.
"""

import os

from fedgeom.core.extras import require_extra

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

require_extra("ray")
