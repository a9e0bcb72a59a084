"""Scripts for `evaluate.load`. Only that imports them, because `evaluate` may load torch."""
