"""Images and labels: every source ends in a `Dataset`."""
