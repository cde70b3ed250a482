"""Getting a model folder onto the Hugging Face Hub."""
