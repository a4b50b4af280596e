"""Pretrained encoders, the networks that methods train, and the model that a run saves. Nothing here is public."""

import os

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # The hub's client reads it once, and timm imports that too.
