"""Any of transformers' image-text-to-text models: opening, asking and tuning it."""
