"""From what a system answered to figures, plots and pages. Nothing here imports torch."""
