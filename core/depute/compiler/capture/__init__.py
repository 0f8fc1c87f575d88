"""From the user's model to functional graphs: torch.export, guards, and the bounds of sizes."""
