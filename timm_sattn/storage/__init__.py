"""What is kept on disk: model folders, their cards, and run folders."""
