"""What lets code that blocks wait for the async kernel: a background loop, and its jobs."""
