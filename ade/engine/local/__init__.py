"""The local engine: plain PyTorch on any Hugging Face causal model, on the CPU or one GPU."""
