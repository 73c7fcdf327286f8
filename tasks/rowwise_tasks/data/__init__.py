"""From files to a columnar cache, and from that to batches."""
