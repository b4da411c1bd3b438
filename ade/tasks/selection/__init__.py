"""Data selection: a strategy chooses the trajectories that SFT trains on."""
