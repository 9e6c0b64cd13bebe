"""The tables and figures of pictures from sentence vectors."""
