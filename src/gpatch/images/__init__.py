"""Files to uint8 tensors."""
