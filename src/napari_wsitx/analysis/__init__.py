"""The block-wise job, and what runs on it."""
