"""Measurements that take too long for tests. `docs/statistics.md` has their figures."""
