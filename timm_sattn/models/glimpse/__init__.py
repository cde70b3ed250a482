"""Models that look at a few patches in turn, and choose each from what they have seen."""
