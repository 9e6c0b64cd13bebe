"""The tables and figures of the study of names in Winograd problems."""
