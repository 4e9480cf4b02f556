"""The bridge to TensorFlow: eager calls run the kernel, and graphs call back to it."""
