"""The life of a Run of either kind: configure, create, own, resume, steer, export and check."""
