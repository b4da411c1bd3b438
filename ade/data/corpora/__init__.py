"""The `gpu` and `paper` profiles, and the public data sets that they run on."""
