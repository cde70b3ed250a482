"""Fine-tuning: recipes, batches, the loop and its checkpoints."""
