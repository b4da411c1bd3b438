"""What every engine shares: prompts, SFT examples and schedules, grading and rewarding rollouts, and algorithms."""
