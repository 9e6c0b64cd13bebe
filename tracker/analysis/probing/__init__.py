"""The tables and figures of edge probing."""
