"""The neural networks, as plain `nn.Module`s, and their weights."""
