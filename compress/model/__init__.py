"""T5 in torch: checkpoints, the forward pass with its masks, surgery and devices."""
