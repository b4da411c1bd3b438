"""What each action does, a module for each group."""

from ade.research.actions import data, discovery, generation, results, reviews, team, training

__all__ = ["data", "discovery", "generation", "results", "reviews", "team", "training"]
