"""The sections of `overflight.yaml`."""
