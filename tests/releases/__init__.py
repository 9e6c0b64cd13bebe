"""A small database from each release, with every kind of result in it. They are never changed, only added to."""
