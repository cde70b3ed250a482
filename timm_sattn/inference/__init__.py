"""Running a finished model: logits, maps, and export."""
