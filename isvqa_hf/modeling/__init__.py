"""The model: config, backbones, answer head and the loading of other people's checkpoints."""
