"""What every side of hepacs shares: settings, job store, clinical vocabulary and result types."""

import os

# ONNX Runtime starts reporting to its maker as it is imported, before any call could turn that off.
os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
