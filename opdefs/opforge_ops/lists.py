"""Lists of tensors, which loops fill."""
