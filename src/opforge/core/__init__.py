"""The op: its declaration, the road of its calls, and its derivative."""
