"""Measurements that take too long for tests. The pages in `docs/how-it-works/` have their figures."""
