"""The prompt head: its network, its generated training samples and its training loop."""
