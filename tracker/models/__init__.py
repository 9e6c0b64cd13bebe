"""Models as files: pinning a name to exact weights, carrying folders to workers, and the cache of their states."""
