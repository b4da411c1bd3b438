"""The harness contract: what the model is told, offered and shown in an episode, and when that ends."""
