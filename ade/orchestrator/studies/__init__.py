"""Experiments on Runs themselves: studies, forks, credit and ablation."""
