"""Fine-tuning: its arguments, the trainer, and the run that joins them."""
