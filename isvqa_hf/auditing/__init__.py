"""Whether a system looks: probes, servers and functions, findings and pages.

Nothing here imports torch.
"""
