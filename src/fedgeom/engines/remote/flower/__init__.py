"""Flower, as the transport between organisations. Private.

Only its SuperLink runs as a process of its own. The coordinator and the sites talk to that through Flower's
own clients, in place of a ServerApp and a SuperNode. So no process starts for a message, and a site never
fetches or runs code. Those clients are not Flower's public API, which is why the extra pins one minor version.
"""

import os

from fedgeom.utils.extras import require_extra

os.environ |= {  # Flower reads these as it is imported, and its processes inherit them.
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_TRACING_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "FLWR_PRIVATE_MAX_ARRAY_CHUNK_SIZE": str(2**17),  # Two chunks must arrive within three minutes, on any line.
}

require_extra("flower")
