"""Pictures from sentence vectors: the decoder, its training, and measures of what it draws."""
