"""Images: finding them, decoding them once, and turning them into batches."""
