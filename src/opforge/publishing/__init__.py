"""What an op's users get from its declaration: a reference, stubs, and news of breaking changes."""
